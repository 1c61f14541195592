# shellcheck shell=sh disable=SC2317,SC2329 # The functions are called from traps.
# Process 1 of every step: passes on the first interrupt and no other, and keeps the time, so that
# the step also ends when its worker is gone. Arguments: the timeout and the grace, in seconds.
exec 2>/dev/null

# `run` writes its target and then looks for the flag, so one of the two sees the other.
interrupt() {
  [ ! -e /ebb/out/interrupted ] || return 0
  : >/ebb/out/interrupted
  read -r target </ebb/target && kill -INT "$target"
}

finish() {
  read -r status </ebb/status
  exit "${status:-1}"
}

# An image without `sleep` waits for ever, and its worker keeps the time.
start_timer() {
  (sleep "$1" || exec sh -c 'kill -STOP $$') &
  timer=$!
}

trap interrupt INT TERM
trap finish USR1

# A job started with `&` ignores SIGINT, as does all that it starts, and a job in the foreground
# holds up the traps. So the step starts in the foreground, and kills the shell in between.
sh -c 'sh /ebb/in/step.sh "$$"; :'

start_timer "$1"
until [ -e /ebb/out/interrupted ]; do
  if wait "$timer"; then
    : >/ebb/out/timed-out
    interrupt
  fi
done
start_timer "$2"
until wait "$timer"; do :; done
exit 137
