AWSTemplateFormatVersion: "2010-09-09"
Description: >-
  A group behind a load balancer. A new instance enters service only once it answers, a failed one is abandoned,
  and one that is scaled in tears itself down first.

Parameters:
  ImageId:
    Type: AWS::EC2::Image::Id
    Description: An image that has systemd, Python 3 and cfn-agent
  Subnets:
    Type: List<AWS::EC2::Subnet::Id>
    Description: Subnets from which the endpoints of CloudFormation, Auto Scaling and the load balancer API can be reached
  SecurityGroup:
    Type: AWS::EC2::SecurityGroup::Id
    Description: Lets the load balancer reach port 8080
  TargetGroupArn:
    Type: String
    Description: A load balancer's target group, for HTTP on port 8080

Resources:
  LaunchTemplate:
    Type: AWS::EC2::LaunchTemplate
    Metadata:
      AWS::CloudFormation::Init:
        configSets:
          default: [site, server, lifecycle]
        site:
          files:
            /srv/site/index.html:
              content: !Sub |
                <h1>${AWS::StackName}</h1>
              mode: "000644"
        server:
          files:
            /etc/systemd/system/site.service:
              content: |
                [Unit]
                Description=Serves /srv/site

                [Service]
                DynamicUser=yes
                ExecStart=/usr/bin/python3 -m http.server --directory /srv/site 8080

                [Install]
                WantedBy=multi-user.target
              mode: "000644"
          services:
            systemd:
              site:
                enabled: true
                ensureRunning: true
                files: [/etc/systemd/system/site.service]
          # Runs at scale-in, once the load balancer has drained the instance.
          teardown:
            stop:
              command: systemctl stop site
              timeout: 60
        lifecycle:
          # It needs nothing of the others, so it may start at once.
          dependsOn: []
          files:
            /etc/cfn/watch.conf:
              content: |
                --lifecycle-hook terminating
              mode: "000644"
          services:
            systemd:
              # Applies stack updates, and tears the host down when its group terminates it.
              cfn-agent-watch:
                enabled: true
                ensureRunning: true
    Properties:
      LaunchTemplateData:
        ImageId: !Ref ImageId
        InstanceType: t3.micro
        SecurityGroupIds: [!Ref SecurityGroup]
        IamInstanceProfile:
          Arn: !GetAtt Profile.Arn
        MetadataOptions:
          HttpTokens: required
        UserData:
          Fn::Base64: !Sub |
            #!/bin/sh
            cfn-agent run --stack ${AWS::StackName} --resource LaunchTemplate --signal-resource Group \
              --wait-for http://localhost:8080/ --wait-for target-group:${TargetGroupArn} \
              --lifecycle-hook launching --mark-unhealthy --timeout 12m

  Group:
    Type: AWS::AutoScaling::AutoScalingGroup
    CreationPolicy:
      ResourceSignal:
        Count: 2
        Timeout: PT15M
    UpdatePolicy:
      AutoScalingRollingUpdate:
        MinInstancesInService: 1
        PauseTime: PT15M
        WaitOnResourceSignals: true
    Properties:
      MinSize: "2"
      MaxSize: "8"
      VPCZoneIdentifier: !Ref Subnets
      TargetGroupARNs: [!Ref TargetGroupArn]
      LaunchTemplate:
        LaunchTemplateId: !Ref LaunchTemplate
        Version: !GetAtt LaunchTemplate.LatestVersionNumber
      LifecycleHookSpecificationList:
        - LifecycleHookName: launching
          LifecycleTransition: autoscaling:EC2_INSTANCE_LAUNCHING
          HeartbeatTimeout: 300
          DefaultResult: ABANDON
        - LifecycleHookName: terminating
          LifecycleTransition: autoscaling:EC2_INSTANCE_TERMINATING
          HeartbeatTimeout: 300
          DefaultResult: CONTINUE

  Profile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      Roles: [!Ref Role]

  # For the hooks and the target group only: reading the metadata and signalling need no role.
  Role:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: ec2.amazonaws.com}
            Action: sts:AssumeRole
      Policies:
        - PolicyName: lifecycle
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              # By tag, since naming the group here would be a circular dependency.
              - Effect: Allow
                Action:
                  - autoscaling:CompleteLifecycleAction
                  - autoscaling:RecordLifecycleActionHeartbeat
                  - autoscaling:SetInstanceHealth
                Resource: "*"
                Condition:
                  StringEquals:
                    autoscaling:ResourceTag/aws:cloudformation:stack-id: !Ref AWS::StackId
              - Effect: Allow
                Action:
                  - autoscaling:DescribeAutoScalingInstances
                  - elasticloadbalancing:DescribeTargetHealth
                Resource: "*"
