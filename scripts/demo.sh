#!/usr/bin/env bash
# Brings examples/hello up, then destroys a second copy in the middle of an apply.
source "$(dirname "$0")/lib.sh"
source scripts/stack.sh

show() {
    printf '\n$ ebb %s\n' "$*"
    ebb "$@"
}

# A claimed step may still be starting. The provisioner's own process proves that the engine is
# part of the way through creating a resource.
is_in_mid_apply() {
    local container
    for container in $(step_containers --filter "label=ebb.environment=$1"); do
        [[ $(docker top "$container" 2>/dev/null) == *"sleep $delay"* ]] && return
    done
    return 1
}

wait_for_mid_apply() {
    local deadline=$((SECONDS + 180))
    until is_in_mid_apply "$1"; do
        if ((SECONDS > deadline)); then
            ebb status "$1" >&2
            die "$1 never reached its slow resource"
        fi
        sleep 0.5
    done
}

delay=600
start_stack demo

say "Three stacks come up in order, and each passes its outputs on"
show up pr-1 examples/hello
show output pr-1
expect_status pr-1 ready 4

echo
say "A second environment, whose last stack would take ten minutes"
show up pr-2 examples/hello --var "delay=$delay" --no-wait
wait_for_mid_apply pr-2
show status pr-2

echo
say "Destroy interrupts that apply, waits until its state is saved, then works backwards"
show destroy pr-2
show status pr-2
expect_status pr-2 destroyed 0

echo
say "The first environment is untouched"
show list
expect_status pr-1 ready 4
show destroy pr-1
expect_status pr-1 destroyed 0
echo
