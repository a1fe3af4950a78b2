AWSTemplateFormatVersion: "2010-09-09"
Description: >-
  One template for the image builder and for the fleet. On the builder, run
  "cfn-agent bake bake-and-boot.yaml -c bake"; at boot, the configs that the image already has are skipped.

Parameters:
  ImageId:
    Type: AWS::EC2::Image::Id
    Description: A Debian or Ubuntu image that has cfn-agent, baked or not
  Subnets:
    Type: List<AWS::EC2::Subnet::Id>
    Description: Subnets from which CloudFormation's endpoint can be reached

Resources:
  LaunchTemplate:
    Type: AWS::EC2::LaunchTemplate
    Metadata:
      AWS::CloudFormation::Init:
        configSets:
          bake: [install]
          boot: [configure]
          # What was baked comes first: only a run's leading configs can be skipped.
          default: [ConfigSet: bake, ConfigSet: boot]
        # The same on every instance, with no value that only a stack knows.
        install:
          packages:
            apt:
              nginx: []
          files:
            /var/www/html/index.html:
              content: |
                <h1>Baked</h1>
              mode: "000644"
        configure:
          files:
            /var/www/html/stack.txt:
              content: !Sub |
                ${AWS::StackName} in ${AWS::Region}
              mode: "000644"
          services:
            systemd:
              nginx:
                enabled: true
                ensureRunning: true
    Properties:
      LaunchTemplateData:
        ImageId: !Ref ImageId
        InstanceType: t3.micro
        MetadataOptions:
          HttpTokens: required
        UserData:
          Fn::Base64: !Sub |
            #!/bin/sh
            cfn-agent run --stack ${AWS::StackName} --resource LaunchTemplate --signal-resource Group \
              --wait-for http://localhost/stack.txt --timeout 8m

  Group:
    Type: AWS::AutoScaling::AutoScalingGroup
    CreationPolicy:
      ResourceSignal:
        Timeout: PT10M
    UpdatePolicy:
      AutoScalingReplacingUpdate:
        WillReplace: true
    Properties:
      MinSize: "1"
      MaxSize: "4"
      VPCZoneIdentifier: !Ref Subnets
      LaunchTemplate:
        LaunchTemplateId: !Ref LaunchTemplate
        Version: !GetAtt LaunchTemplate.LatestVersionNumber
