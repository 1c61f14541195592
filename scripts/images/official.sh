#!/usr/bin/env bash
# Usage: official.sh NAME
# Builds one image from official images. Called by images.sh.
source "$(dirname "$0")/../lib.sh"
source scripts/images/recipe.sh

context=deploy/images
[[ $1 != ebb ]] || context=.
build "$1" "deploy/images/$1.Dockerfile" "$context"
