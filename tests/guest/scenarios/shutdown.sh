# shellcheck shell=bash
# A shutdown or a power cut in mid-run is no failed build: the next boot resumes.
install_deb
init <<'END'
{"config": {"commands": {
  "1": {"command": "echo first >> /var/log/configs"},
  "2": {"command": "echo slow >> /var/log/configs; test -e /hurry || sleep 100"}}}}
END
user_data_runs
power_on
eventually expect 'first slow' configs_run
power_off
expect 0 calls SignalResource

boot
eventually expect 'first slow slow' configs_run
kill -KILL "$(guest_pid)"
power_off
expect 0 calls SignalResource

put /hurry </dev/null
boot
signalled SUCCESS
expect 'first slow slow slow' configs_run
