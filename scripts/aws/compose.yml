# Added to docker-compose.yml by test-aws.sh.
services:
  moto:
    image: ebb-moto:local
    pull_policy: never
    init: true
    networks: [steps]
    healthcheck:
      test: [CMD, curl, -fsS, -o, /dev/null, "http://127.0.0.1:5000/moto-api/"]
      interval: 5s
      start_period: 2m

networks:
  # With no route out, a mistake in the provider's settings cannot reach the real AWS.
  steps:
    internal: true
