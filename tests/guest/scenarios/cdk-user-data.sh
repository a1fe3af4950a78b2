# shellcheck shell=bash
# UserData of the shape that the CDK generates, run by cloud-init, starts a real service and signals the group.
install_deb
deploy_web
user_data <<'END'
#!/bin/bash
(
  set +e
  /opt/aws/bin/cfn-init -v --region eu-west-1 --stack shop --resource Template -c default
  /opt/aws/bin/cfn-signal -e $? --region eu-west-1 --stack shop --resource Group
  cat /var/log/cfn-init.log >&2
)
END
boot
signalled SUCCESS
eventually expect hello page
expect enabled guest systemctl is-enabled web
healthy

# An image may have the boot service enabled and still be launched with such UserData.
tag_instance
guest systemctl enable cfn-agent
reboot
boot_service_ended
expect 'accounts install serve' configs_run
signalled SUCCESS
