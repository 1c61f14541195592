# shellcheck shell=sh
# Fetches REF of URL into source/NAME. The credentials apply to ORIGIN and to no other host.
if ! command -v git >/dev/null; then
  echo 'the image has no git; set EBB_FETCH_IMAGE to one that has'
  exit 1
fi
export HOME=/ebb GIT_TERMINAL_PROMPT=0 GIT_ALLOW_PROTOCOL=https:http:ssh:git
[ -z "$AUTHORIZATION" ] || git config --global "http.$ORIGIN/.extraHeader" "Authorization: Basic $AUTHORIZATION"
[ ! -e in/ca ] || git config --global "http.$ORIGIN/.sslCAInfo" /ebb/in/ca

# Only the operator's host keys are trusted, so the key reaches no other host.
export GIT_SSH_COMMAND='ssh -o BatchMode=yes -o StrictHostKeyChecking=yes -o UserKnownHostsFile=/ebb/in/known-hosts'
if [ -e in/ssh-key ]; then
  (umask 077 && cat in/ssh-key >ssh-key)
  GIT_SSH_COMMAND="$GIT_SSH_COMMAND -o IdentitiesOnly=yes -i /ebb/ssh-key"
fi

git init --quiet "source/$NAME" && cd "source/$NAME" && git remote add -- origin "$URL" || exit 1
if run git fetch --quiet --depth 1 -- origin "$REF"; then
  commit=FETCH_HEAD
else
  # Some servers give no shallow history, and none gives a commit by its short hash.
  commit=$REF
  if ! run git fetch --quiet -- origin "$REF" 2>/dev/null; then
    case $REF in *[!0-9a-f]*) exit 1 ;; esac
    run git fetch --quiet origin 2>/dev/null || exit 1
  else
    commit=FETCH_HEAD
  fi
fi
run git -c advice.detachedHead=false checkout --quiet --detach "$commit" || exit 1
run git submodule --quiet update --init --recursive || exit 1
git rev-parse HEAD >/ebb/out/commit
echo "Fetched $(git rev-parse HEAD)"
tar -cf /ebb/out/workspace.tar --exclude=.git -C /ebb source && : >/ebb/out/saved
