#!/usr/bin/env bash
# Usage: need.sh PROGRAM...
# Installs the programs that are missing, from Debian's packages.
source "$(dirname "$0")/lib.sh"

# Some programs, such as debootstrap, are not on an ordinary user's path.
PATH=$PATH:/usr/sbin

# Any other name is also its package's.
declare -A package_of=(
    [chromedriver]=chromium-driver [ip]=iproute2 [ssh-keygen]=openssh-client [sshd]=openssh-server
)

missing=()
for program; do
    have "$program" || missing+=("${package_of[$program]:-$program}")
done
((${#missing[@]})) || exit 0

have apt-get || die "please install ${missing[*]}"
say "Installing ${missing[*]}"
# The tests start an sshd of their own, on loopback. The package would open one to the network.
if [[ " ${missing[*]} " == *" openssh-server "* ]]; then
    say "The system's sshd stays off until you remove /etc/ssh/sshd_not_to_be_run"
    as_root install -D --mode 644 /dev/null /etc/ssh/sshd_not_to_be_run
fi
# One unreachable third-party source must not stop an install from the others.
as_root apt-get update -qq >&2 || true
# A machine that has just booted is often still installing its own updates.
as_root env DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300 \
    install -qq --no-install-recommends "${missing[@]}" >/dev/null
