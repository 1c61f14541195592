#!/usr/bin/env bash
# Usage: compose.sh ARGUMENT...
# Runs Compose on this project's docker-compose.yml. The file needs version 2 or later, so where
# Docker has no Compose plugin this installs one, and ignores any older `docker-compose`.
source "$(dirname "$0")/lib.sh"

if docker compose version &>/dev/null; then
    exec docker compose "$@"
fi

compose=$tools/compose/bin/docker-compose
if [[ ! -x $compose ]]; then
    say "Installing Compose"
    conda_forge "$tools/compose" 'docker-compose>=2'
fi
exec "$compose" "$@"
