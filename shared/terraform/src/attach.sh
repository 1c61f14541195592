# shellcheck shell=sh disable=SC2016,SC2329 # ebb adds the calls.
# Whatever goes wrong here, the engine starts the provider itself, as it otherwise would.

# Arguments: the provider's program, and a soft limit for each Go program's memory.
start_provider() {
  # A provider's log reaches the step's only through an engine that has started it.
  [ -z "$TF_LOG$TF_LOG_PROVIDER$TF_REATTACH_PROVIDERS" ] && mkfifo /ebb/handshake 2>/dev/null || return 0
  # Much of loading a schema is garbage collection.
  export GOGC="${GOGC:-200}" GOMEMLIMIT="${GOMEMLIMIT:-$2}"
  # The cookie is a constant of the plugin protocol, and no secret.
  TF_PLUGIN_MAGIC_COOKIE=d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2 \
    PLUGIN_PROTOCOL_VERSIONS=6,5 TF_LOG_SDK=off TF_LOG_PROVIDER_AWS=off \
    "$1" 2>&1 >/ebb/handshake | show_crash &
  _provider=$!
  exec 3</ebb/handshake
}

show_crash() {
  _has_crashed=
  while IFS= read -r _line; do
    case $_line in panic:* | 'fatal error:'*) _has_crashed=1 ;; esac
    [ -z "$_has_crashed" ] || printf '%s\n' "$_line"
  done
}

is_in_lock() {
  while read -r _line; do
    [ "$_line" != "\"$1\"," ] || return 0
  done <.terraform.lock.hcl
  return 1
}

# Arguments: the provider's address, and its launcher's hash. An engine checks no attached provider
# against the lock, and `init` may have chosen another version.
attach_provider() {
  [ -n "$_provider" ] && is_in_lock "$2" || return 0
  IFS='|' read -r _ _version _network _socket _protocol _ <<END
$(run sh -c 'read -r line && echo "$line"' <&3)
END
  [ "$_network $_protocol" = 'unix grpc' ] || return 0
  TF_REATTACH_PROVIDERS=$(printf \
    '{"%s": {"Protocol": "grpc", "ProtocolVersion": %s, "Pid": %s, "Test": true, "Addr": {"Network": "unix", "String": "%s"}}}' \
    "$1" "$_version" "$_provider" "$_socket")
  export TF_REATTACH_PROVIDERS
}
