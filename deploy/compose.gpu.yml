# Trains on an NVIDIA GPU. The host needs the NVIDIA Container Toolkit.
#   docker compose -f docker-compose.yml -f deploy/compose.gpu.yml up --build
services:
  learner:
    image: ${THRUST_RL_IMAGE_PREFIX:-thrust-rl}-learner-gpu
    build:
      args:
        TORCH_INDEX: ${THRUST_RL_TORCH_INDEX:-same}
    environment:
      THRUST_RL_DEVICE: cuda
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]
