#!/usr/bin/env bash
# Usage: backup.sh save FILE
#        backup.sh restore FILE
#
# Copies the store of the compose stack's NATS nodes to a new FILE, or back into an empty store.
# COMPOSE_FILE and COMPOSE_PROJECT_NAME choose the stack, as they do for `make up`.
#
# The streams refer to each other, so copies taken one after another would disagree. `save` stops
# every node while it copies. Steps run on, and their saves wait.

# Resolved first, since lib.sh changes the folder.
file=${2:+$(realpath -m -- "$2")}
source "$(dirname "$0")/lib.sh"
[[ $# == 2 && $1 =~ ^(save|restore)$ && -n $file ]] || die "usage: backup.sh save|restore FILE"

compose() { scripts/compose.sh "$@"; }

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

wait_for_stopped_nodes() {
    local container deadline=$((SECONDS + 120))
    for container in "${stopped[@]}"; do
        until [[ $(docker inspect --format '{{.State.Health.Status}}' "$container") == healthy ]]; do
            ((SECONDS < deadline)) || die "$file is complete, but NATS is not healthy again"
            sleep 0.5
        done
    done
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
    wait_for_stopped_nodes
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
esac
