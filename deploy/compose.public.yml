# Lets other machines reach the learner. A published port bypasses the host's firewall, so this file
# takes --insecure away and insists on both tokens.
#   docker compose -f docker-compose.yml -f deploy/compose.public.yml up --build
services:
  learner:
    command: [learner, --set, linger=5s]
    environment:
      THRUST_RL_TOKEN: ${THRUST_RL_TOKEN:?set it in .env before the learner is made public}
      THRUST_RL_ADMIN_TOKEN: ${THRUST_RL_ADMIN_TOKEN:?set it in .env before the learner is made public}
    ports:
      - ${THRUST_RL_PUBLIC_PORT:-50052}:50051
