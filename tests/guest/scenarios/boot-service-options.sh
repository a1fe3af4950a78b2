# shellcheck shell=bash
# The boot service takes its flags from a file, here one saved on Windows, and needs no tags then.
install_deb
offline systemctl enable cfn-agent
deploy_web
printf '\xef\xbb\xbf# The shop\r\n--stack shop --resource Template\r\n\r\n--signal-resource Group\r\n%s\r\n' \
    "--wait-for 'cmd:curl -fs http://127.0.0.1:8080/'" | put /etc/cfn/agent.conf
boot
signalled SUCCESS
expect hello page
