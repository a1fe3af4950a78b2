# shellcheck shell=bash
# Runs one scenario, inside the namespaces that ./run made for it, and defines the words that scenarios use.
set -Eeuo pipefail

ROOT=$WORK/root
AWS=$WORK/aws
INSTANCE=i-00000000000000001

# --- Checks

# expect TEXT COMMAND...: the command prints exactly this, whatever its exit status.
expect() {
    local actual
    actual=$("${@:2}") || :
    [ "$actual" = "$1" ] || { printf '%s\nprinted:\n%s\ninstead of:\n%s\n' "${*:2}" "$actual" "$1"; return 1; }
}

# mentions PATTERN COMMAND...: a line of the command's output matches, whatever its exit status.
mentions() {
    local actual
    actual=$("${@:2}" 2>&1) || :
    grep -qE -- "$1" <<<"$actual" || { printf '%s\nprinted:\n%s\nwithout: %s\n' "${*:2}" "$actual" "$1"; return 1; }
}

exits() {
    local status=0
    "${@:2}" || status=$?
    [ $status = "$1" ] || { echo "${*:2}: exit status $status instead of $1"; return 1; }
}

# Repeats a check until it holds, for a minute at most.
eventually() {
    local deadline=$((SECONDS + 60))
    while [ $SECONDS -lt $deadline ]; do
        ! "$@" >/dev/null 2>&1 || return 0
        sleep 0.2
    done
    "$@"
}

explain_failure() {
    trap - ERR
    set +e
    local frame=0
    while caller $frame; do frame=$((frame + 1)); done
    tail -n 20 "$AWS"/{signals,group-calls} "$ROOT"/var/log/{cfn-init,cfn-hup,cloud-init-output}.log "$WORK/console" 2>/dev/null
    guest systemctl list-jobs
    guest journalctl --lines=40 --unit='cfn-*'
    exit 1
}

# --- The fake AWS

# The Init block of the launch template, from standard input.
init() {
    printf '{"AWS::CloudFormation::Init": %s}' "$(cat)" >"$AWS/next"
    mv "$AWS/next" "$AWS/resources/Template"
}

# The launch template's metadata from web.yaml; the arguments are those of `cfn-agent render`.
deploy_web() {
    "$AGENT" render tests/guest/web.yaml "$@" >"$AWS/next"
    mv "$AWS/next" "$AWS/resources/Template"
}

# The tags that CloudFormation and Auto Scaling put on an instance of the group.
tag_instance() {
    cat >"$AWS/tags" <<END
aws:cloudformation:stack-name=shop
aws:cloudformation:stack-id=arn:aws:cloudformation:eu-west-1:123456789012:stack/shop/00000000-0000-0000-0000-000000000000
aws:cloudformation:logical-id=Group
aws:autoscaling:groupName=shop-group
aws:ec2launchtemplate:id=lt-00000000000000001
END
}

signals() { cut -d ' ' -f 1-3 "$AWS/signals"; }

# How often an action was called, accepted or not.
calls() { grep -c "^$1 " "$AWS/requests"; }

# signalled STATUS: the group has been sent this signal, and no other.
signalled() {
    eventually test -s "$AWS/signals"
    expect "Group $1 $INSTANCE" signals
    expect 1 calls SignalResource
}

# --- The disk

# put PATH [MODE]: writes standard input to a file of the guest.
put() { install -D -m "${2:-644}" /dev/stdin "$ROOT$1"; }

# Runs a command on the guest's disk while it is not booted, as an image builder would.
offline() { env - "${ENVIRONMENT[@]}" unshare --mount-proc="$ROOT/proc" chroot "$ROOT" "$@"; }

install_deb() { offline sh -c 'dpkg --install /packages/*.deb'; }

user_data() { put /var/lib/cloud/seed/nocloud/user-data; }

# The one line of UserData, with further flags.
user_data_runs() {
    user_data <<END
#!/bin/sh
cfn-agent run --stack shop --resource Template --signal-resource Group $*
END
}

# become ID: the next boot is that of a new instance, which has no UserData yet.
become() {
    INSTANCE=$1
    echo "$INSTANCE" >"$AWS/instance-id"
    printf 'instance-id: %s\nlocal-hostname: guest\n' "$INSTANCE" | put /var/lib/cloud/seed/nocloud/meta-data
    user_data </dev/null
}

make_disk() {
    mkdir "$WORK"/{upper,overlay} "$ROOT"
    mount -t overlay overlay -o "lowerdir=$CACHE/guest-root,upperdir=$WORK/upper,workdir=$WORK/overlay" "$ROOT"
    cp -r "$PACKAGES" "$ROOT/packages"
    rm -f "$ROOT"/etc/{resolv.conf,machine-id}
    put /etc/machine-id </dev/null
    echo 'nameserver 127.0.0.1' | put /etc/resolv.conf
    echo '127.0.0.1 localhost guest' | put /etc/hosts
    # With NoCloud alone, cloud-init looks for no metadata service.
    put /etc/cloud/cloud.cfg.d/99_test.cfg <<END
datasource_list: [NoCloud]
network: {config: disabled}
locale: false
ssh_genkeytypes: [ed25519]
ssh_quiet_keygen: true
END
    # However a process comes to be (a unit, ssh, sudo), it is pointed at the fake.
    printf '[Manager]\nDefaultEnvironment=%s\n' "${ENVIRONMENT[*]:1}" | put /etc/systemd/system.conf.d/fake-aws.conf
    printf '%s\n' "${ENVIRONMENT[@]}" | put /etc/environment
    echo 'Defaults env_file=/etc/environment' | put /etc/sudoers.d/fake-aws 440
    become "$INSTANCE"
}

# --- The machine

guest_pid() {
    local nspawn
    nspawn=$(pgrep -P "${machine:-1}" -x systemd-nspawn) && pgrep -P "$nspawn" -x systemd
}

# Runs a command in the booted guest.
guest() {
    local pid
    pid=$(guest_pid) && nsenter --target "$pid" --all env - "${ENVIRONMENT[@]}" "$@"
}

# Starts the guest, and starts it again whenever it reboots. Returns as soon as its systemd answers.
power_on() {
    (
        trap - ERR
        for cgroup in $CGROUPS; do echo 0 >"$cgroup/cgroup.procs"; done
        while :; do
            systemd-nspawn --quiet --boot --directory="$ROOT" --register=no --keep-unit --link-journal=no \
                --resolv-conf=off --timezone=off --console=read-only || [ $? != 133 ] || continue
            break
        done
    ) >>"$WORK/console" 2>&1 &
    machine=$!
    eventually guest systemctl is-active --quiet basic.target
}

# Waits until systemd has no job left; UserData has then ended.
booted() { eventually expect '' guest sh -c 'systemctl list-jobs --no-legend 2>&1 || echo down'; }

boot() {
    power_on
    booted
}

power_off() {
    guest systemctl --no-block poweroff || :
    wait "$machine"
}

reboot() {
    power_off
    boot
}

# The state of a unit, such as `active/exited`.
state() { guest systemctl show --value --property=ActiveState,SubState "$1" | paste -sd /; }

boot_service_ended() { eventually expect active/exited state cfn-agent; }

# systemd had no failed unit, and no loop in its ordering.
healthy() {
    expect running guest systemctl is-system-running
    expect 0 grep -ci 'ordering cycle' <(guest journalctl)
}

# What web.yaml's server answers.
page() { curl --silent --fail "http://127.0.0.1:8080/${1:-}"; }

# The words that the scenario's commands have noted so far.
configs_run() { xargs <"$ROOT/var/log/configs"; }

mount -t tmpfs tmpfs "$WORK"
# systemd-nspawn keeps files in /run.
mount -t tmpfs tmpfs /run
ip link set lo up
"$FAKE_AWS" "$AWS" >"$WORK/environment" &
eventually grep -q ^WEB= "$WORK/environment"
mapfile -t ENVIRONMENT < <(echo PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin; cat "$WORK/environment")
export "${ENVIRONMENT[@]:1}"
make_disk

trap '[ $BASHPID != $$ ] || explain_failure' ERR
# shellcheck source=/dev/null
. "$1"
