# shellcheck shell=sh disable=SC2154 # ebb sets the variables.
# A wrapper that finds the real engine by its own place fails as a copy, and is left out.
export CHECKPOINT_DISABLE=1
original=$(command -v "$engine") && mkdir -p "$draft" "$copies${original%/*}" &&
  cp "$original" "$draft/$engine" &&
  version=$("$draft/$engine" version) && [ "$version" = "$("$engine" version)" ] &&
  mv "$draft/$engine" "$copies$original"
rm -rf "$draft"
