# shellcheck shell=bash
# An instance is configured on entering a warm pool, is stopped, and signals only when it leaves the pool.
install_deb
deploy_web
tag_instance
echo Warmed:Stopped >"$AWS/target-state"
echo Warmed:Pending:Wait >"$AWS/group-state"
user_data_runs --lifecycle-hook launch --wait-for http://127.0.0.1:8080/
power_on
eventually expect 1 grep -c 'launch: CONTINUE' "$AWS/group-calls"
power_off
expect 0 calls SignalResource

echo InService >"$AWS/target-state"
echo Pending:Wait >"$AWS/group-state"
boot
signalled SUCCESS
expect 2 grep -c 'launch: CONTINUE' "$AWS/group-calls"
expect 'accounts install serve' configs_run
expect hello page
