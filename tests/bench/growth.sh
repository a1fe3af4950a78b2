# shellcheck shell=bash disable=SC2016,SC2154
# The jobs of `tests/bench/run --growth`, on a throw-away host. Each is given a size, sets the stage and calls `used`.

AGENT=/opt/measured/cfn-agent

# used STATUS ARGUMENT...: prints the CPU seconds and peak kilobytes of a call that must end with that status.
used() {
    local TIMEFORMAT='%U %S' status=0
    { time /usr/bin/time --format %M --output /tmp/memory timeout 150 $AGENT "${@:2}" > /tmp/said 2>&1; } 2> /tmp/time || status=$?
    [ $status = "$1" ] || { echo "exit status $status"; tail -n 5 /tmp/said; exit 1; }
    echo "$(cat /tmp/time) $(tail -n 1 /tmp/memory)"
}

# input SIZE JQ_EXPRESSION, in which `each(KEY; VALUE)` is a mapping with that many entries.
input() { jq -n --argjson size "$1" 'def each(k; v): [range($size) | {key: k, value: v}] | from_entries; '"$2" > /tmp/input.json; }
init_block() { input "$1" "{\"AWS::CloudFormation::Init\": ($2)}"; }
files() { init_block "$1" '{config: {files: each("/srv/out/\(.)"; {content: "x"})}}'; }
applied() { $AGENT run --metadata /tmp/input.json --no-signal > /dev/null; }
archive() {
    mkdir /tmp/tree
    (cd /tmp/tree && seq --format 'member-%06.0f.html' "$1" | xargs touch)
    tar -C /tmp/tree -cf /tmp/tree.tar .
}
CONFIGS='each("c\(.)"; {files: {"/srv/out/\(.)": {content: "x"}}})'

# The number in a job's name is its usual size.
job_bake-20-configs() {
    init_block "$1" "$CONFIGS"' | . + {configSets: {default: keys}}'
    used 0 bake /tmp/input.json
}

job_bake-20-configs-after-archive() {
    archive 2000
    init_block "$1" "$CONFIGS"' | . + {a: {sources: {"/srv/app": "/tmp/tree.tar"}}} | . + {configSets: {default: keys}}'
    used 0 bake /tmp/input.json
}

unpack() {
    archive "$1" && init_block 0 '{config: {sources: {"/srv/app": "/tmp/tree.tar"}}}'
    used 0 "${@:2}"
}

job_init-2000-members() {
    unpack "$1" init /tmp/input.json
}

job_run-2000-members() {
    unpack "$1" run --metadata /tmp/input.json --no-signal
}

job_check-200-drifted-files() {
    files "$1" && applied && rm -r /srv/out
    used 1 check --offline
}

job_check-500-members() {
    archive "$1" && init_block 0 '{config: {sources: {"/srv/app": "/tmp/tree.tar"}}}' && applied
    used 0 check --offline
}

job_status-500-members() {
    archive "$1" && init_block 0 '{config: {sources: {"/srv/app": "/tmp/tree.tar"}}}' && applied
    used 0 status
}

job_plan-200-files() {
    files "$1"
    used 0 plan /tmp/input.json
}

job_validate-200-resources() {
    input "$1" '{Resources: (each("Queue\(.)"; {Type: "AWS::SQS::Queue", DependsOn: "Queue\([. - 1, 0] | max)"}) | del(.Queue0.DependsOn))}'
    used 0 validate /tmp/input.json
}

job_validate-10-conditions() {
    input "$1" '{Parameters: each("P\(.)"; {Type: "String", AllowedValues: ["a", "b"]}),
        Conditions: each("C\(.)"; {"Fn::Equals": [{Ref: "P\(.)"}, "b"]}),
        Resources: {Host: {Type: "AWS::EC2::Instance", Metadata: {"AWS::CloudFormation::Init": {config: {files:
            each("/srv/out/\(.)"; {content: {"Fn::If": ["C\(.)", "x", "y"]}})}}}}}}'
    used 0 validate /tmp/input.json
}
