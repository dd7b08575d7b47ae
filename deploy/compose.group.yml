# Two learners that train one policy. Simulators spread over them, and either answers the admin.
#   docker compose -f docker-compose.yml -f deploy/compose.group.yml up --build --scale simulator=4
# With compose.gpu.yml too, raise its count to 2: each learner takes a GPU of its own.
services:
  learner:
    entrypoint:
      [torchrun, --nproc-per-node, "2", --master-addr, 127.0.0.1, --max-restarts, "10", -m, thrust_rl]
    command: [learner, --set, linger=5s]
    environment:
      GLOO_SOCKET_IFNAME: lo
      OMP_NUM_THREADS: "1"
      PYTHONSAFEPATH: "1"
      TORCH_ELASTIC_SHUTDOWN_TIMEOUT: "110" # torchrun would kill a learner after 30 s of saving
    shm_size: 1gb # NCCL exchanges through shared memory, and Docker's 64 MB are too few

  simulator:
    environment:
      THRUST_RL_LEARNER: learner:50051,learner:50052
