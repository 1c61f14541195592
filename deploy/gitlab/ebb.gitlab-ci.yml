# A review environment for each merge request. Copy this file to your project, `include` it, and
# set these CI/CD variables. Protected ones do not reach a merge request from an ordinary branch.
#
#   EBB_URL, EBB_TOKEN                    the server, and a masked token for it
#   EBB_ARCHIVE_URL, EBB_ARCHIVE_SHA256   a release archive, unless the image has ebb
#
# Jobs after ebb-up get EBB_RESULT, EBB_PLAN, ebb-report.json and ebb-outputs.json.

variables:
  EBB_REVIEW_NAME: $CI_PROJECT_PATH_SLUG-mr-$CI_MERGE_REQUEST_IID
  EBB_REVIEW_DIRECTORY: .
  # For when GitLab never runs the stop job.
  EBB_REVIEW_TTL: 72h

# No resource_group: ebb orders the requests itself, and a stop must not queue behind an up.
.ebb:
  stage: deploy
  image: buildpack-deps:trixie-curl
  rules:
    # Whoever can send an up can run code on the workers, so forks get no environment.
    - if: >-
        $CI_PIPELINE_SOURCE == "merge_request_event" &&
        $CI_MERGE_REQUEST_SOURCE_PROJECT_ID == $CI_MERGE_REQUEST_PROJECT_ID
  before_script:
    - |
      if [ -n "${EBB_ARCHIVE_URL:-}" ]; then
        folder=$(mktemp -d)
        curl --fail --silent --show-error --location --retry 3 \
          --output "$folder/archive" --url "$EBB_ARCHIVE_URL"
        echo "${EBB_ARCHIVE_SHA256:?}  $folder/archive" | sha256sum -c
        tar -xzf "$folder/archive" -C "$folder" --strip-components 1
        export PATH="$folder/bin:$PATH"
      fi

ebb-up:
  extends: .ebb
  environment:
    name: review/mr-$CI_MERGE_REQUEST_IID
    on_stop: ebb-destroy
  script:
    - command -v jq >/dev/null || { apt-get update -qq && apt-get install -qq jq >/dev/null; }
    # A retried job keeps its pipeline's time, so it cannot undo a later push or a destroy.
    - order=$(date -d "${CI_PIPELINE_CREATED_AT:?}" +%s)
    - |
      code=0
      report=$(ebb up --json --prune --order="$order" --id="gitlab-$CI_JOB_ID" \
        --ttl="$EBB_REVIEW_TTL" --label="repository=$CI_PROJECT_PATH" \
        --label="mr=$CI_MERGE_REQUEST_IID" -- "$EBB_REVIEW_NAME" "$EBB_REVIEW_DIRECTORY") || code=$?
      printf '%s\n' "${report:-null}" >ebb-report.json
      jq -r '"EBB_RESULT=\(.result // "failed")", "EBB_PLAN=\(.plan // "")"' ebb-report.json >ebb.env
      echo '{}' >ebb-outputs.json
      case $code in
      0) ebb output --json -- "$EBB_REVIEW_NAME" >ebb-outputs.json ;;
      3 | 4) ;; # awaiting approval, or overtaken
      *) exit "$code" ;;
      esac
  artifacts:
    when: always
    paths: [ebb-report.json, ebb-outputs.json]
    reports:
      dotenv: ebb.env

# GitLab starts this when the merge request is merged or closed.
ebb-destroy:
  extends: .ebb
  when: manual
  allow_failure: true
  needs: []
  environment:
    name: review/mr-$CI_MERGE_REQUEST_IID
    action: stop
  variables:
    # The branch may be gone, and a destroy needs no source.
    GIT_STRATEGY: none
  script:
    # Not the pipeline's time: this job can belong to an older pipeline than the newest up does.
    - order=$(date -d "${CI_JOB_STARTED_AT:?}" +%s)
    - ebb destroy --order="$order" --id="gitlab-$CI_JOB_ID" -- "$EBB_REVIEW_NAME" || [ $? = 4 ]
