# shellcheck shell=bash disable=SC2016,SC2154
# The benchmark's jobs, on a throw-away host. Each sets the stage and calls `timed`.

# By a name, since downloads from a server on this very host are each revalidated.
PUBLIC=http://store.test:8171/public
STORE=$AWS/s3/public
INIT="/opt/measured/cfn-init ${STACK[*]} --url $API --resource Template"
SIGNAL="/opt/measured/cfn-signal ${STACK[*]} --url $API --resource Group --id \$\$ -e 0"

# timed COMMAND CHECK [RESET]
timed() {
    echo "$1" > /run/test/command
    echo "$2" > /run/test/check
    echo "rm -rf /srv/out; ${3:-}" > /run/test/reset
}

# plainly COMMAND [CHECK]: what the usual tools take for the same work, to compare with.
plainly() {
    echo "mkdir /srv/out; $1" > /run/test/plain-command
    echo "${2:-$(cat /run/test/check)}" > /run/test/plain-check
}

prepare() {
    chmod +x /opt/measured/*
    echo "127.0.0.1 store.test" >> /etc/hosts
    echo '{"Services": {"AmazonS3": {"Endpoints": [{"Hostname": "store.test", "Region": "eu-west-1"}]}}}' |
        put /etc/cfn/endpoints-override.json
    # As with an upload in parts, the ETag then is no checksum.
    aws_set encryption aws:kms
    # About what S3 and CloudFormation give within a region.
    aws_set latency-ms 20
    aws_set mb-per-second 60
    "job_$1"
}

# measure [plain-]
measure() {
    bash /run/test/reset > /dev/null 2>&1
    local began=$EPOCHREALTIME
    /usr/bin/time --format %M --output /run/test/memory sh -e "/run/test/$1command" > /run/test/said 2>&1 ||
        { cat /run/test/said; exit 1; }
    local ended=$EPOCHREALTIME
    bash "/run/test/$1check" || { echo "the result is wrong"; exit 1; }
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

inline_files() {
    config "{files: [range($1) | "'{key: "/srv/out/\(.)", value: {content: "line \(.)", mode: "000640"}}] | from_entries}'
    timed "$INIT" "$(has_files "$1")"
}

job_200-inline-files() {
    inline_files 200
}

job_2000-inline-files() {
    inline_files 2000
}

job_50-downloads() {
    for number in {0..49}; do head -c 20000 /dev/urandom | put "$STORE/$number"; done
    config '{files: [range(50) | {key: "/srv/out/\(.)", value: {source: "\($public)/\(.)"}}] | from_entries}'
    timed "$INIT" "diff -r /srv/out $STORE"
}

# application NAME PACK UNPACK: PACK writes the application to its standard output, and UNPACK is given that file.
application() {
    make_application /tmp/app
    (cd /tmp/app && eval "$2") | put "$STORE/$1"
    config "{sources: {\"/srv/out\": \"\(\$public)/$1\"}}"
    timed "$INIT" "diff -r /srv/out /tmp/app"
    plainly "cd /srv/out; $3 $STORE/$1"
}

job_zip() {
    application app.zip 'zip -qr /tmp/app.zip . && cat /tmp/app.zip' 'unzip -q'
}

job_tar.gz() {
    application app.tar.gz 'tar -c . | gzip' 'tar -xf'
}

job_tar.zst() {
    application app.tar.zst 'tar -c . | zstd' 'tar -xf'
}

job_tar.xz() {
    application app.tar.xz 'tar -c . | xz -1 -T0' "tar -I 'xz -T0' -xf"
}

job_tar.bz2() {
    application app.tar.bz2 'tar -c . | bzip2' 'tar -xf'
}

gigabyte() { head -c 1000000000 /dev/urandom | put "$STORE/big"; }

# fetch_gigabyte [FRAGMENT]
fetch_gigabyte() {
    config "{files: {\"/srv/out/big\": {source: \"\(\$public)/big$1\"}}}"
    timed "$INIT" "cmp /srv/out/big $STORE/big"
    local start calls=
    for start in $(seq -w 0 31250000 999999999); do
        calls+="curl -sf -r $((10#$start))-$((10#$start + 31249999)) -o /srv/out/$start $PUBLIC/big & "
    done
    plainly "$calls wait" "cat /srv/out/* | cmp - $STORE/big"
}

job_1-gb() {
    gigabyte
    fetch_gigabyte
}

job_1-gb-pinned() {
    gigabyte
    fetch_gigabyte "#sha256=$(sha256sum < "$STORE/big" | head -c 64)"
}

job_1-gb-md5() {
    aws_set encryption AES256
    gigabyte
    fetch_gigabyte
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
