# shellcheck shell=bash
# Commands reboot the guest, first under UserData and then under the boot service. One SUCCESS arrives, at the end.
install_deb
init <<'END'
{"config": {"commands": {
  "1": {"command": "echo before >> /var/log/configs"},
  "2": {"command": "echo declared >> /var/log/configs; systemctl reboot", "waitAfterCompletion": "forever"},
  "3": {"command": "test -e /rebooted || { touch /rebooted; echo undeclared >> /var/log/configs; systemctl reboot; sleep 100; }"},
  "4": {"command": "echo after >> /var/log/configs"}}}}
END
user_data_runs
power_on
signalled SUCCESS
boot_service_ended
expect 'before declared undeclared after' configs_run
expect 3 grep -c '^ *-\?[0-9]' <(guest journalctl --list-boots)
healthy
