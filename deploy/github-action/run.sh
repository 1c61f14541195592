#!/usr/bin/env bash
# The action's one step. Its inputs are the INPUT_* variables of action.yml. It needs jq, and curl
# to install the CLI.
set -euo pipefail

# A line break in the text would start a workflow command of its own.
annotate() {
    local text=${2//%/%25}
    text=${text//$'\r'/%0D}
    echo "::$1 title=ebb::${text//$'\n'/%0A}"
}

die() {
    annotate error "$1"
    exit 1
}

install_cli() {
    local folder sum expected=${INPUT_ARCHIVE_SHA256:-}
    [[ -n $expected ]] || die "archive-url needs archive-sha256"
    folder=$(mktemp -d "${RUNNER_TEMP:-/tmp}/ebb.XXXXXX")
    curl --fail --silent --show-error --location --retry 3 \
        --output "$folder/archive" --url "$INPUT_ARCHIVE_URL" || die "cannot download archive-url"
    read -r sum _ < <(sha256sum <"$folder/archive")
    [[ $sum == "${expected,,}" ]] || die "the archive's SHA-256 is $sum, not $expected"
    tar -xzf "$folder/archive" -C "$folder" --strip-components 1 --wildcards '*/bin/ebb'
    PATH=$folder/bin:$PATH
    echo "$folder/bin" >>"${GITHUB_PATH:-/dev/null}"
}

from_event() {
    [[ -z ${GITHUB_EVENT_PATH:-} ]] || jq --raw-output "$1" "$GITHUB_EVENT_PATH"
}

# add FLAG TEXT: gives the flag once for each line that is not blank.
add() {
    local line
    while read -r line; do
        [[ -z $line ]] || flags+=("$1=$line")
    done <<<"$2"
}

# A re-run job is given its first event again, so it cannot undo what a later event asked for.
add_order() {
    local order=${INPUT_ORDER:-}
    # Only in a push event is pushed_at a number.
    [[ -n $order ]] || order=$(from_event '
        (.pull_request.updated_at | strings | fromdate) // (.repository.pushed_at | numbers)')
    add --order "$order"
}

command=${INPUT_COMMAND:-up} environment=${INPUT_ENVIRONMENT:-}
[[ -n $environment ]] || die "environment is empty"
[[ -z ${INPUT_URL:-} ]] || export EBB_URL=$INPUT_URL
[[ -z ${INPUT_TOKEN:-} ]] || export EBB_TOKEN=$INPUT_TOKEN
[[ -n ${EBB_URL:-}${EBB_NATS_URL:-} ]] || die "url is empty, and EBB_URL is not set"
command -v jq >/dev/null || die "jq is not on the PATH"

# The history then names the workflow's run. A repeated id would start nothing, hence the suffix.
flags=(--json "--id=github-${GITHUB_RUN_ID:-0}-${GITHUB_RUN_ATTEMPT:-1}-$RANDOM$RANDOM")
operands=("$environment")
case $command in
up)
    operands+=("${INPUT_DIRECTORY:-.}")
    add_order
    add --var "${INPUT_VARIABLES:-}"
    add --label "${INPUT_LABELS:-}"
    add --ttl "${INPUT_TTL:-}"
    case ${INPUT_PRUNE:-false} in
    true) flags+=(--prune) ;;
    false) ;;
    *) die "prune must be true or false" ;;
    esac
    ;;
plan)
    operands+=("${INPUT_DIRECTORY:-.}")
    add --var "${INPUT_VARIABLES:-}"
    add --change "${INPUT_CHANGE:-$(from_event '.pull_request.number | numbers | "pr-\(.)"')}"
    ;;
apply)
    [[ -n ${INPUT_PLAN:-} ]] || die "apply needs plan"
    add --plan "$INPUT_PLAN"
    ;;
destroy) add_order ;;
*) die "command must be up, plan, apply or destroy, not $command" ;;
esac

[[ -z ${INPUT_ARCHIVE_URL:-} ]] || install_cli
command -v ebb >/dev/null || die "ebb is not on the PATH; set archive-url and archive-sha256"

code=0
report=$(ebb "$command" "${flags[@]}" -- "${operands[@]}") || code=$?
# An error that comes before any run prints no report.
report=$(jq --compact-output . <<<"${report:-null}")
field() { jq --raw-output "$1" <<<"$report"; }

outputs='{}'
if ((code == 0)) && [[ $command == up || $command == apply ]]; then
    outputs=$(ebb output --json -- "$environment" | jq --compact-output .)
fi
result=$(field '.result // "failed"') plan=$(field '.plan // ""')
printf '%s\n' "result=$result" "plan=$plan" "outputs=$outputs" "report=$report" \
    >>"${GITHUB_OUTPUT:-/dev/stdout}"

reason=$(field '.reason // "see the log"')
case $code in
0) ;;
3) annotate notice "$environment awaits approval of plan $plan" ;;
4) annotate warning "$command of $environment was overtaken ($result): $reason" ;;
*) die "$command of $environment failed: $reason" ;;
esac
