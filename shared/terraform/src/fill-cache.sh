# shellcheck shell=sh disable=SC2154,SC2329 # ebb sets the variables, and adds the calls.
# Only one of these scripts runs at a time on a cache. What it adds appears by a rename, and never
# changes, so steps can use the cache meanwhile.
export CHECKPOINT_DISABLE=1 TF_DATA_DIR=.terraform

init() {
  rm -rf .terraform
  run "$engine" init -backend=false -input=false -no-color "$@"
}

verify() {
  init -plugin-dir="$cache/mirror"
}

download() {
  init || return
  set -- .terraform/providers/*/*/*/*/*/
  package=${1#.terraform/providers/}
  package=${package%/}
  # The copy that is there may be older than this download, so the lock must hold for it too.
  if [ -e "$cache/mirror/$package" ]; then
    verify
  else
    rm -rf "$cache/new" && mkdir -p "$cache/mirror/${package%/*}" &&
      cp -RL ".terraform/providers/$package" "$cache/new" &&
      mv "$cache/new" "$cache/mirror/$package"
  fi
}

describe() {
  set -- .terraform/providers/*/*/*/*/*/terraform-provider-*
  [ -x "$1" ] && echo "${1#.terraform/providers/}" && cat .terraform.lock.hcl
}

fill() {
  if [ ! -e "$cache/$1" ]; then
    mkdir "/ebb/$1" && cd "/ebb/$1" && cp "/ebb/in/$1.tf" . || return
    if [ -e "/ebb/in/$1.lock" ]; then
      cp "/ebb/in/$1.lock" .terraform.lock.hcl && { verify || download; } || return
    else
      download || return
    fi
    describe >"$cache/new.txt" && mv "$cache/new.txt" "$cache/$1" || return
  fi
  cp "$cache/$1" /ebb/out
}
