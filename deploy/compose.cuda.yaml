# After compose.yaml, this puts the workers on the host's GPUs.
services:
  coordinator:
    image: lockstep:cuda
    build:
      dockerfile: deploy/Dockerfile.cuda

  worker:
    image: lockstep:cuda
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}
