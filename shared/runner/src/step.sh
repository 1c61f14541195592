# shellcheck shell=sh disable=SC2016,SC2317,SC2329 # The functions are called from script.sh.
# Unpacks the working directory and runs the step's script. Argument: the shell to leave behind.
exec 2>&1
trap 'echo $? >/ebb/status; kill -USR1 1' EXIT
trap : INT TERM
kill -KILL "$1"

# Runs a command as the one process that an interrupt goes to. A signal to its children as well
# would kill providers in the middle of a call.
run() {
  run_as '$$' "$@"
}

# Runs a command of which every process is interrupted, as by Ctrl-C.
run_all() {
  run_as -1 "$@"
}

run_as() {
  _target=$1
  shift
  sh -c 'echo '"$_target"' >/ebb/target; [ ! -e /ebb/out/interrupted ] || exit 130; exec "$@"' sh "$@"
  _code=$?
  : >/ebb/target
  return "$_code"
}

save_workspace() {
  # A later step would take this for its own unsaved state.
  [ ! -s errored.tfstate ] || return 1
  # Providers are large, and every init installs them again. An image need not have `rm`, and not
  # every BusyBox tar can exclude.
  rm -rf .terraform/providers 2>/dev/null || set -- --exclude='*/.terraform/providers'
  tar -cf /ebb/out/workspace.tar "$@" -C /ebb source && : >/ebb/out/saved
}

for _archive in /ebb/in/workspace.tar /ebb/in/overlay.tar; do
  [ ! -e "$_archive" ] || tar -xof "$_archive" -C /ebb || exit 1
done
# shellcheck source=/dev/null
. /ebb/in/script.sh
