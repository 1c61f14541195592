#!/usr/bin/env bash
# Usage: backup.sh save FILE
#        backup.sh restore FILE
#        backup.sh settle
#
# Copies the store of the compose stack's NATS nodes to a new FILE, or back into an empty store.
# COMPOSE_FILE and COMPOSE_PROJECT_NAME choose the stack, as they do for `make up`.
#
# The streams refer to each other, so copies taken one after another would disagree. `save` stops
# every node while it copies. Steps run on, and their saves wait.
#
# `settle` waits until the running nodes are healthy and heard by their leader, and restarts one
# that came up broken. `save` ends by doing the same.

# Resolved first, since lib.sh changes the folder.
file=${2:+$(realpath -m -- "$2")}
source "$(dirname "$0")/lib.sh"
[[ $# == 2 && $1 =~ ^(save|restore)$ && -n $file || $# == 1 && $1 == settle ]] ||
    die "usage: backup.sh save|restore FILE, or backup.sh settle"

only_nodes() { grep -xE 'nats(-[0-9]+)?' | sort --unique || true; }

# Sets nodes, with their containers and the mounts of their volumes.
find_nodes() {
    local services node container volume
    services=$(compose config --services)
    mapfile -t nodes < <(only_nodes <<<"$services")
    ((${#nodes[@]})) || die "the compose files have no NATS service"
    for node in $(compose ps --all --format '{{.Service}}' | only_nodes); do
        [[ " ${nodes[*]} " == *" $node "* ]] ||
            die "the stack has a node $node that its compose files lack; set COMPOSE_FILE"
    done

    # A stack that is down has no containers, and a new one has no volumes either.
    compose --progress quiet create --no-recreate "${nodes[@]}"
    containers=() mounts=()
    for node in "${nodes[@]}"; do
        container=$(compose ps --all --quiet "$node")
        volume=$(docker inspect "$container" \
            --format '{{range .Mounts}}{{if eq .Destination "/data"}}{{.Name}}{{end}}{{end}}')
        [[ -n $volume ]] || die "$node has no volume at /data"
        containers+=("$container")
        mounts+=(--volume "$volume:/store/$node")
    done
    image=$(docker inspect --format '{{.Image}}' "${containers[0]}")
}

# in_store PROGRAM ARGUMENT...; runs it in a folder that has each node's store under its name.
in_store() {
    # Docker's log would keep a second copy of every secret in the archive.
    docker run --rm --interactive --network none --log-driver none --no-healthcheck \
        "${mounts[@]}" --workdir /store --entrypoint "$1" "$image" "${@:2}"
}

has_data() {
    local found
    found=$(in_store find . -mindepth 2 -maxdepth 2 </dev/null) || die "cannot read the store"
    [[ -n $found ]]
}

start_stopped_nodes() {
    ((${#stopped[@]} == 0)) || docker start "${stopped[@]}" >/dev/null
}

# Without white space, a page can be matched with no need for jq.
monitor() { nats_monitor "$@" 2>/dev/null | tr -d ' \n'; }

# Whether the node leads the cluster, or the leader has its answers. The health check cannot tell:
# a node that hears the leader passes it, whether or not it is heard.
is_heard() {
    local own name peer
    own=$(monitor "$1" jsz) || return 1
    [[ $own == *'"meta_cluster"'* ]] || return 0
    [[ $(monitor "$1" varz) =~ \"server_name\":(\"[^\"]+\") ]] || return 1
    name=${BASH_REMATCH[1]}
    [[ $own != *"\"leader\":$name"* ]] || return 0
    for peer in "${containers[@]}"; do
        [[ $(monitor "$peer" jsz) != *"\"name\":$name,\"current\":true"* ]] || return 0
    done
    return 1
}

# Prints what is wrong with a node, if anything.
fault_of() {
    local reason
    if [[ $(docker inspect --format '{{.State.Health.Status}}' "$1") != healthy ]]; then
        # Docker's own record of the check lacks the reason.
        reason=$(docker logs --since 15s "$1" 2>&1 | sed -n 's/.*Healthcheck failed: //p' | tail -1)
        echo "${reason:-not healthy}"
    elif ! is_heard "$1"; then
        echo "not heard by the leader"
    fi
}

# nats-server 2.10 can lose a race as it starts, more often on a busy host, and then sends no Raft
# message until it starts again. So such a node is restarted: one at a time, which leaves the others
# their quorum, and twice at most, so that a lasting fault still shows. A node that is reading its
# store reports none of these faults, and is left to it.
# settle_nodes CONTAINER...
settle_nodes() {
    local stuck='not heard|is not current|contact with a meta leader'
    local round deadline container chosen fewest
    local -A faults=() restarts=()
    for round in 1 2 3 4 5; do
        deadline=$((SECONDS + 40))
        while true; do
            for container; do
                faults[$container]=$(fault_of "$container") || faults[$container]="not found"
            done
            [[ ${faults[*]} =~ [^\ ] ]] || return 0
            ((SECONDS < deadline)) || break
            sleep 1
        done

        chosen='' fewest=2
        for container; do
            [[ -n ${faults[$container]} ]] || continue
            say "$(name_of "$container"): ${faults[$container]}"
            if [[ ${faults[$container]} =~ $stuck && ${restarts[$container]:-0} -lt $fewest ]]; then
                chosen=$container fewest=${restarts[$container]:-0}
            fi
        done
        [[ -n $chosen && $round != 5 ]] || continue
        say "Restarting $(name_of "$chosen")"
        restarts[$chosen]=$((fewest + 1))
        docker restart -t 60 "$chosen" >/dev/null || return 1
    done
    return 1
}

name_of() { docker inspect --format '{{index .Config.Labels "com.docker.compose.service"}}' "$1"; }

settle() {
    local running
    mapfile -t nodes < <(compose ps --format '{{.Service}}' | only_nodes)
    ((${#nodes[@]})) || die "no NATS node is running; check COMPOSE_FILE and COMPOSE_PROJECT_NAME"
    running=$(compose ps --quiet "${nodes[@]}")
    mapfile -t containers <<<"$running"
    settle_nodes "${containers[@]}" || die "NATS is not healthy"
}

save() {
    local container
    [[ ! -e $file ]] || die "$file exists"
    find_nodes
    has_data || die "the store is empty; check COMPOSE_FILE and COMPOSE_PROJECT_NAME"

    stopped=()
    for container in "${containers[@]}"; do
        [[ $(docker inspect --format '{{.State.Running}}' "$container") == false ]] ||
            stopped+=("$container")
    done

    # State holds secrets in clear, and mktemp makes a file that only its owner can read.
    partial=$(mktemp "$file.XXXXXX")
    trap 'start_stopped_nodes; rm -f "$partial"' EXIT
    say "Stopping NATS to copy its store"
    docker stop -t 60 "${containers[@]}" >/dev/null
    in_store tar -cf - "${nodes[@]}" </dev/null | gzip --fast >"$partial"
    start_stopped_nodes

    sync "$partial"
    mv "$partial" "$file"
    trap - EXIT
    settle_nodes "${stopped[@]}" || die "$file is complete, but NATS is not healthy again"
    say "Saved $file"
}

restore() {
    local saved
    # Listing reads to the end, so a damaged archive is refused before anything is written.
    saved=$(tar -tzf "$file" | cut -d / -f 1 | sort --unique | paste -sd ' ') ||
        die "$file is not a complete backup"
    find_nodes
    [[ $saved == "${nodes[*]}" ]] ||
        die "$file is a backup of '$saved', but this stack's nodes are '${nodes[*]}'"
    ! has_data || die "the store has data; remove the stack with its volumes first"
    # A worker would carry on from what it knew of the store that is gone.
    [[ -z $(compose ps --quiet) ]] || die "the stack is running; stop it first"

    # Half a store would start as though it were whole.
    trap 'in_store find . -mindepth 2 -delete </dev/null' EXIT
    in_store tar -xzf - <"$file"
    sync
    trap - EXIT
    say "Restored $file; start the stack with \`make up\`"
}

case $1 in
save) save ;;
restore) restore ;;
settle) settle ;;
esac
