#!/usr/bin/env bash
# Runs shellcheck on every tracked file that is shell by its name or its first line.
source "$(dirname "$0")/lib.sh"

shebang='^#!.*[/ ](ba|da)?sh( |$)'
files=()
while IFS= read -r -d '' file; do
    [[ -f $file ]] || continue
    if [[ $file == *.sh ]] || head -n 1 "$file" | grep -qE "$shebang"; then
        files+=("$file")
    fi
done < <(git ls-files -z)

scripts/need.sh shellcheck
shellcheck "${files[@]}"
