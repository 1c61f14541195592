# ebb on one Docker host. `make up` builds the images and starts it; the CLI then needs
# EBB_NATS_URL=nats://127.0.0.1:4222. Set any of these in the environment or in .env:
#
#   COMPOSE_PROJECT_NAME   ebb              keeps two installations on one host apart
#   EBB_NATS_PORT          4222             on the host's loopback; 0 picks a free port
#   EBB_SERVER_PORT        7420             likewise
#   EBB_STEP_IMAGE         ebb-step:local
#   EBB_SLOTS              4                steps that each worker runs at once
#   EBB_SECRETS_DIR        ./secrets        one file for each secret; the server sees only server/
#   EBB_POLICY                              as workers see it, such as /run/secrets/policy.yaml
#   EBB_FORGES                              as the server sees it, such as /run/secrets/forges.yaml
#   EBB_PUBLIC_URL                          the server as browsers reach it
name: ebb

x-program: &program
  image: ebb:local
  # The local images are in no registry, and one of the same name there would be a stranger's.
  pull_policy: never
  init: true
  networks: [broker]

x-service: &service
  <<: *program
  restart: unless-stopped
  depends_on:
    setup: {condition: service_completed_successfully}

x-health: &health
  interval: 5s
  timeout: 5s
  start_period: 1m

# Workers have no fixed name or host port, so that `--scale applier=3` works.
x-worker: &worker
  <<: *service
  environment:
    EBB_NATS_URL: nats://nats:4222
    EBB_STATE_URL: http://server:7420
    EBB_STEP_NETWORK: ${COMPOSE_PROJECT_NAME}-steps
    EBB_STEP_IMAGE: ${EBB_STEP_IMAGE:-ebb-step:local}
    EBB_SLOTS: ${EBB_SLOTS:-4}
    EBB_SECRETS_DIR: /run/secrets
    EBB_POLICY:
    EBB_METRICS_LISTEN: 0.0.0.0:7421
  volumes:
    - /var/run/docker.sock:/var/run/docker.sock
    - ${EBB_SECRETS_DIR:-./secrets}:/run/secrets:ro
  healthcheck:
    <<: *health
    test: [CMD, curl, -fsS, "http://127.0.0.1:7421/healthz"]

services:
  # The image has its own health check.
  nats:
    image: ebb-nats:local
    pull_policy: never
    restart: unless-stopped
    command: [--config, /etc/nats/nats.conf]
    networks: [broker]
    ports: ["127.0.0.1:${EBB_NATS_PORT:-4222}:4222"]
    volumes:
      - ./deploy/nats/nats.conf:/etc/nats/nats.conf:ro
      - nats:/data

  setup:
    <<: *program
    command: [ebb, setup]
    environment:
      EBB_NATS_URL: nats://nats:4222
    depends_on:
      nats: {condition: service_healthy}

  planner:
    <<: *worker
    command: [ebb-planner]

  applier:
    <<: *worker
    command: [ebb-applier]

  destroyer:
    <<: *worker
    command: [ebb-destroyer]

  gc:
    <<: *worker
    command: [ebb-gc]

  # The one service that steps can reach, so it has neither root nor the Docker socket.
  server:
    <<: *service
    command: [ebb-server]
    user: "65534:65534"
    environment:
      EBB_NATS_URL: nats://nats:4222
      EBB_LISTEN: 0.0.0.0:7420
      EBB_SECRETS_DIR: /run/secrets
      EBB_FORGES:
      EBB_PUBLIC_URL:
    volumes:
      - ${EBB_SECRETS_DIR:-./secrets}/server:/run/secrets:ro
    networks: [broker, steps]
    ports: ["127.0.0.1:${EBB_SERVER_PORT:-7420}:7420"]
    healthcheck:
      <<: *health
      test: [CMD, curl, -fsS, "http://127.0.0.1:7420/healthz"]

networks:
  broker:
  # Steps run other people's code. From here they reach the server, but not NATS.
  steps:
    name: ${COMPOSE_PROJECT_NAME}-steps

volumes:
  nats:
