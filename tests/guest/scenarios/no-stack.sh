# shellcheck shell=bash
# A plain install starts nothing, even where systemd applies presets at a first boot.
install_deb
rm "$ROOT/etc/machine-id"
offline systemctl mask systemd-firstboot systemd-networkd-wait-online
boot
expect $'disabled\ndisabled\ndisabled' guest systemctl is-enabled cfn-agent cfn-agent-watch cfn-hup
expect '' cat "$AWS/requests"
expect '' guest sh -c 'systemd-analyze verify --man=no /usr/lib/systemd/system/cfn-* 2>&1'

# Outside any stack, the enabled boot service does nothing and says so.
echo Name=experiment >"$AWS/tags"
guest systemctl enable cfn-agent
reboot
boot_service_ended
mentions 'stack' guest journalctl --unit=cfn-agent --identifier=cfn-agent
expect inactive/dead state cfn-configured.target
healthy
power_off
expect 0 calls SignalResource
