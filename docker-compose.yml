# docker compose up --build                 trains CartPole until it is shut down
# docker compose up -d --scale simulator=6  adds simulators to the run
# docker compose run --rm admin status      and every other admin command
#
# Settings go in .env: see .env.example. This file serves Compose 1.29 and later.

x-build-args: &build-args
  BASE_IMAGE: ${THRUST_RL_BASE_IMAGE:-python:3.12-slim}
  THRUST_RL_PIP_OPTIONS: ${THRUST_RL_PIP_OPTIONS:-}
  PIP_INDEX_URL: ${PIP_INDEX_URL:-}
  PIP_FIND_LINKS: ${PIP_FIND_LINKS:-}
  PIP_NO_INDEX: ${PIP_NO_INDEX:-}

# The learner and the simulators get the same settings, so that a wrong one stops them all.
x-environment: &environment
  THRUST_RL_ENV: ${THRUST_RL_ENV:-CartPole-v1}
  THRUST_RL_ENV_ARGS: ${THRUST_RL_ENV_ARGS:-}
  THRUST_RL_WRAPPERS: ${THRUST_RL_WRAPPERS:-}
  THRUST_RL_PRESET: ${THRUST_RL_PRESET:-}
  THRUST_RL_CONFIG: ${THRUST_RL_CONFIG:-}
  THRUST_RL_ENVS: ${THRUST_RL_ENVS:-}
  THRUST_RL_INFERENCE: ${THRUST_RL_INFERENCE:-}
  THRUST_RL_ALGO: ${THRUST_RL_ALGO:-}
  THRUST_RL_INIT_FROM: ${THRUST_RL_INIT_FROM:-}
  THRUST_RL_LR: ${THRUST_RL_LR:-}
  THRUST_RL_SEED: ${THRUST_RL_SEED:-}
  THRUST_RL_STEPS: ${THRUST_RL_STEPS:-}
  THRUST_RL_MAX_TIME: ${THRUST_RL_MAX_TIME:-}
  THRUST_RL_TARGET_RETURN: ${THRUST_RL_TARGET_RETURN:-}
  THRUST_RL_RETURN_WINDOW: ${THRUST_RL_RETURN_WINDOW:-}
  THRUST_RL_PROMETHEUS: ${THRUST_RL_PROMETHEUS:-}
  THRUST_RL_REOPEN: ${THRUST_RL_REOPEN:-}

# A crash is restarted inside the container, and a wrong setting is not. Docker's own two tries are for
# the loss of the whole container, as in a power cut.
x-restarting: &restarting
  entrypoint: [restart-on-crash, thrust-rl]
  restart: on-failure:2
  init: true

x-client: &client
  THRUST_RL_TOKEN_FOLDER: /tokens
  THRUST_RL_LEARNER: ${THRUST_RL_LEARNER:-learner:50051}
  THRUST_RL_TLS_CA: ${THRUST_RL_TLS_CA:-}
  THRUST_RL_TLS_CLIENT_CERT: ${THRUST_RL_TLS_CLIENT_CERT:-}
  THRUST_RL_TLS_CLIENT_KEY: ${THRUST_RL_TLS_CLIENT_KEY:-}
  THRUST_RL_TLS_SERVER_NAME: ${THRUST_RL_TLS_SERVER_NAME:-}

x-simulator-image: &simulator-image
  image: ${THRUST_RL_IMAGE_PREFIX:-thrust-rl}-simulator
  build:
    context: .
    dockerfile: services/simulator/Dockerfile
    network: ${THRUST_RL_BUILD_NETWORK:-default}
    args:
      <<: *build-args
      PACKAGES: ${THRUST_RL_PACKAGES:-}

services:
  learner:
    <<: *restarting
    image: ${THRUST_RL_IMAGE_PREFIX:-thrust-rl}-learner
    build:
      context: .
      dockerfile: services/learner/Dockerfile
      network: ${THRUST_RL_BUILD_NETWORK:-default}
      args:
        <<: *build-args
        TORCH_INDEX: ${THRUST_RL_TORCH_INDEX:-https://download.pytorch.org/whl/cpu}
    # Unless tokens are set, the learner makes its own, and hands each over through a volume.
    command: [learner, --set, linger=5s]
    labels: [thrust-rl.learner] # by which commands on this host find it, to ask for a token
    environment:
      <<: *environment
      THRUST_RL_TOKEN_FOLDER: /tokens
      THRUST_RL_TOKEN: ${THRUST_RL_TOKEN:-}
      THRUST_RL_ADMIN_TOKEN: ${THRUST_RL_ADMIN_TOKEN:-}
      THRUST_RL_TLS_CERT: ${THRUST_RL_TLS_CERT:-}
      THRUST_RL_TLS_KEY: ${THRUST_RL_TLS_KEY:-}
      THRUST_RL_TLS_CLIENT_CA: ${THRUST_RL_TLS_CLIENT_CA:-}
    ports:
      - 127.0.0.1:${THRUST_RL_PORT:-50051}:50051
    volumes:
      - runs:/runs
      - simulator-token:/tokens/simulator
      - admin-token:/tokens/admin
      - ${THRUST_RL_FOLDER:-./envs}:/envs:ro
    stop_grace_period: 1h # it waits for the simulators' steps in progress, and no longer

  simulator:
    <<: [*simulator-image, *restarting]
    command: [simulator]
    environment:
      <<: [*environment, *client]
      THRUST_RL_TOKEN: ${THRUST_RL_TOKEN:-}
    volumes:
      - simulator-token:/tokens/simulator:ro
      - ${THRUST_RL_FOLDER:-./envs}:/envs:ro
    stop_grace_period: 1h # it ends its step and sends it, and stops by itself if that hangs

  admin:
    <<: *simulator-image
    profiles: [admin]
    command: [status]
    environment:
      <<: *client
      THRUST_RL_ADMIN_TOKEN: ${THRUST_RL_ADMIN_TOKEN:-}
      XDG_STATE_HOME: /runs/.state # where the learner keeps the key that signs its runs
    volumes:
      - runs:/runs
      - admin-token:/tokens/admin:ro
      - ${THRUST_RL_FOLDER:-./envs}:/envs:ro
    init: true
    healthcheck:
      disable: true

volumes:
  runs:
  simulator-token:
  admin-token:
