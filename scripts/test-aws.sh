#!/usr/bin/env bash
# Takes examples/shop up and down with the real AWS provider, and asks moto, not ebb, what exists.
source "$(dirname "$0")/lib.sh"
source scripts/stack.sh

# The least that shop must add. A VPC also brings a route table and a security group of its own.
declare -A expected=(
    [vpc]=1 [subnet]=2 [route-table]=2 [route-table-association]=2
    [security-group]=2 [security-group-rule]=1 [db-subnet-group]=1 [role]=2 [topic]=1
    [event-bus]=1 [log-group]=1 [parameter]=2 [repository]=2 [table]=2 [task-definition]=1
)

# An empty account already has a default VPC and more, so only additions count.
added() { scripts/aws/inventory.sh | comm -13 "$scratch/before" -; }

docker build --quiet --tag ebb-step-moto:local - <scripts/aws/step.Dockerfile >/dev/null
overlay=scripts/aws/compose.yml step_image=ebb-step-moto:local start_stack aws
scripts/aws/inventory.sh >"$scratch/before"

say "Bringing shop up"
ebb up pr-42 examples/shop
expect_status pr-42 ready 31

created=$(added)
for kind in "${!expected[@]}"; do
    found=$(grep -c "^$kind " <<<"$created") || true
    ((found >= expected[$kind])) || die "moto has $found new of $kind, not ${expected[$kind]}"
done
say "moto holds shop's resources"
echo "$created"

say "Destroying shop"
ebb destroy pr-42
expect_status pr-42 destroyed 0

left=$(added)
[[ -z $left ]] || die "moto still holds:"$'\n'"$left"
say "Passed: moto holds nothing of shop"
