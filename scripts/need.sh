#!/usr/bin/env bash
# Usage: need.sh PROGRAM...
# Installs the programs that are missing, each from the Debian package of the same name.
source "$(dirname "$0")/lib.sh"

# Some programs, such as debootstrap, are not on an ordinary user's path.
PATH=$PATH:/usr/sbin

missing=()
for program; do
    have "$program" || missing+=("$program")
done
((${#missing[@]})) || exit 0

have apt-get || die "please install ${missing[*]}"
say "Installing ${missing[*]}"
# One unreachable third-party source must not stop an install from the others.
as_root apt-get update -qq >&2 || true
as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null
