# Lets other machines reach the learner. A published port bypasses the host's firewall, so this file
# insists on both tokens, which those machines need too.
#   docker compose -f docker-compose.yml -f deploy/compose.public.yml up --build
services:
  learner:
    environment:
      THRUST_RL_TOKEN: ${THRUST_RL_TOKEN:?set it in .env before the learner is made public}
      THRUST_RL_ADMIN_TOKEN: ${THRUST_RL_ADMIN_TOKEN:?set it in .env before the learner is made public}
    ports:
      - ${THRUST_RL_PUBLIC_PORT:-50052}:50051
