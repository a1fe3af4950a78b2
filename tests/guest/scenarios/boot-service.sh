# shellcheck shell=bash
# The boot service alone, from the instance's tags, does the job once.
install_deb
offline systemctl enable cfn-agent
deploy_web
tag_instance
boot
signalled SUCCESS
boot_service_ended
eventually expect hello page
eventually expect active/active state cfn-configured.target
healthy

# Neither the shutdown nor the next boot is another run, or calls the stack.
described=$(calls DescribeStackResource)
reboot
boot_service_ended
eventually expect active/active state cfn-configured.target
expect 'accounts install serve' configs_run
expect "$described" calls DescribeStackResource
signalled SUCCESS
healthy
