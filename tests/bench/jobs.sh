# shellcheck shell=bash disable=SC2016,SC2154
# The benchmark's jobs, on a throw-away host. Each sets the stage and calls `timed`.

# By a name, since downloads from a server on this very host are each revalidated.
PUBLIC=http://store.test:8171/public
INIT="/opt/measured/cfn-init ${STACK[*]} --url $API --resource Template"
SIGNAL="/opt/measured/cfn-signal ${STACK[*]} --url $API --resource Group --id \$\$ -e 0"

# timed COMMAND CHECK [RESET]
timed() {
    echo "$1" > /run/test/command
    echo "$2" > /run/test/check
    echo "rm -rf /srv/out; ${3:-}" > /run/test/reset
}

prepare() {
    chmod +x /opt/measured/*
    echo "127.0.0.1 store.test" >> /etc/hosts
    # About what S3 and CloudFormation give within a region.
    aws_set latency-ms 20
    aws_set mb-per-second 60
    "job_$1"
}

measure() {
    bash /run/test/reset > /dev/null 2>&1
    local began=$EPOCHREALTIME
    /usr/bin/time --format %M --output /run/test/memory sh -e /run/test/command > /run/test/said 2>&1 ||
        { cat /run/test/said; exit 1; }
    local ended=$EPOCHREALTIME
    bash /run/test/check || { echo "the result is wrong"; exit 1; }
    echo "$began $ended $(cat /run/test/memory)"
}

# config JQ_EXPRESSION
config() { jq -nc --arg public $PUBLIC "{\"AWS::CloudFormation::Init\": {config: ($1)}}" > "$AWS/resources/Template"; }
has_files() { echo "[ \$(find /srv/out -type f | wc -l) = $1 ]"; }

job_signal() {
    timed "$SIGNAL" "grep -q SUCCESS $AWS/signals" ": > $AWS/signals"
}

job_small-boot() {
    config '{groups: {site: {}}, users: {web: {groups: ["site"]}}, files: {"/srv/out/a": {content: "a", owner: "web"}},
        commands: {a: {command: "touch /srv/out/b"}}}'
    timed "$INIT; $SIGNAL" "$(has_files 2)"
}

job_2000-inline-files() {
    config '{files: [range(2000) | {key: "/srv/out/\(.)", value: {content: "line \(.)", mode: "000640"}}] | from_entries}'
    timed "$INIT" "$(has_files 2000)"
}

job_50-downloads() {
    for number in {0..49}; do head -c 20000 /dev/urandom | put "$AWS/s3/public/$number"; done
    config '{files: [range(50) | {key: "/srv/out/\(.)", value: {source: "\($public)/\(.)"}}] | from_entries}'
    timed "$INIT" "diff -r /srv/out $AWS/s3/public"
}

job_400-mb-file() {
    head -c 400000000 /dev/urandom | put "$AWS/s3/public/big"
    config '{files: {"/srv/out/big": {source: "\($public)/big"}}}'
    timed "$INIT" "cmp /srv/out/big $AWS/s3/public/big"
}

job_10000-file-archive() {
    mkdir /tmp/app
    head -c 150000000 /dev/urandom | base64 --wrap=0 | split --bytes=20000 --suffix-length=4 - /tmp/app/
    tar -C /tmp/app -c . | gzip -1 | put "$AWS/s3/public/app"
    config '{sources: {"/srv/out": "\($public)/app"}}'
    timed "$INIT" "diff -r /srv/out /tmp/app"
}

job_30-mb-of-output() {
    config '{commands: {a: {command: "yes $(printf %099d 0) | head -n 300000"}}}'
    timed "$INIT" "cat /var/log/cfn-init-cmd.log* | grep -q 00000" "rm /var/log/cfn-*"
}

ten_packages() {
    mkdir -p /srv/repository
    printf '%s\n' 'Name: bench-%{number}' 'Version: 1' 'Release: 1' 'Summary: empty' 'License: none' 'BuildArch: noarch' \
        %description %files > /tmp/bench.spec
    for number in {0..9}; do rpmbuild -bb --define "number $number" --define '_rpmdir /srv/repository' /tmp/bench.spec; done
    createrepo_c /srv/repository
    printf '[bench]\nname=bench\nbaseurl=file:///srv/repository\ngpgcheck=0\n' | put /etc/yum.repos.d/bench.repo
    echo 1 | put /etc/dnf/vars/releasever
    ln -sf dnf /usr/bin/yum
    config '{packages: {yum: [range(10) | {key: "bench-\(.)", value: []}] | from_entries}}'
}

job_10-yum-new() {
    ten_packages
    timed "$INIT" 'rpm --quiet -q bench-{0..9}' 'rpm -e bench-{0..9}'
}

job_10-yum-installed() {
    ten_packages
    dnf -y install bench-{0..9}
    timed "$INIT" 'rpm --quiet -q bench-{0..9}'
}
