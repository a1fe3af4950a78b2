# shellcheck shell=bash
# The agent is killed under the boot service: FAILURE arrives, and the step does not go on unwatched.
install_deb
offline systemctl enable cfn-agent
tag_instance
init <<<'{"config": {"commands": {"migrate": {"command": "sleep 1000"}}}}'
boot
eventually guest pgrep -fx 'sleep 1000'
guest systemctl kill --kill-whom=main --signal=KILL cfn-agent
signalled FAILURE
eventually expect failed/failed state cfn-agent
expect '' guest pgrep -a 'sleep|cfn-agent'
mentions migrate cat "$WORK/console"

reboot
eventually mentions 'exited|failed' state cfn-agent
signalled FAILURE
