# shellcheck shell=bash
# Sourced first by every script: strict mode, the project's folders, and a few helpers.
set -euo pipefail
shopt -s inherit_errexit

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cd "$root"

# Tools stay in the checkout whatever CARGO_TARGET_DIR says, so that tests can find them.
export tools=$root/target/tools
bin=$(realpath -m "${CARGO_TARGET_DIR:-target}/debug")
export bin

# Without this, Terraform checks for updates over the network.
export CHECKPOINT_DISABLE=1

say() { printf '==> %s\n' "$*" >&2; }

die() {
    printf 'error: %s\n' "$*" >&2
    exit 1
}

have() { command -v "$1" >/dev/null; }

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

compose() { scripts/compose.sh "$@"; }

# nats_monitor CONTAINER PAGE; prints a page of the monitoring port, which listens only inside.
nats_monitor() {
    local url=http://127.0.0.1:8222/$2
    # The two NATS images have different clients.
    docker exec "$1" sh -c "wget -qO- '$url' 2>/dev/null || curl -fsS '$url'"
}

# conda_forge PREFIX PACKAGE...
conda_forge() {
    local prefix=$1
    shift
    have micromamba || die "micromamba is needed to install $* from conda-forge"
    micromamba create --yes --quiet --prefix "$prefix" \
        --override-channels --channel conda-forge "$@" >&2
}
