# An image's own ENV holds in every step, so an unedited project talks to moto and nothing else.
FROM ebb-step-aws:local
ENV AWS_ENDPOINT_URL=http://moto:5000 \
    AWS_ACCESS_KEY_ID=test \
    AWS_SECRET_ACCESS_KEY=test \
    AWS_REGION=us-east-1 \
    AWS_EC2_METADATA_DISABLED=true \
    CHECKPOINT_DISABLE=1
