# shellcheck shell=sh
export CHECKPOINT_DISABLE=1 TF_HTTP_RETRY_MAX=0
engine=$(command -v tofu || command -v terraform) && command -v tar || exit 1
"$engine" version >/ebb/out/engine
[ -n "$TF_HTTP_ADDRESS" ] || exit 0
printf 'terraform {\n  backend "http" {}\n}\n' >main.tf
run "$engine" init -input=false -no-color >/ebb/out/state 2>&1
