# shellcheck shell=sh
# An override that sorts after ebb's own would send the state where ebb cannot see it.
backend=
while read -r line && [ -z "$backend" ]; do
  case $line in '"type":'*) backend=$line ;; esac
done <.terraform/terraform.tfstate
if [ "$backend" != '"type": "http",' ]; then
  echo 'Error: an override file replaces the backend of a stack whose state ebb manages'
  exit 1
fi
