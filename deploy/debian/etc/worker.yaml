# The flags of lockstep-worker.service: see `lockstep worker --help`.
# Keys and tokens go in /etc/lockstep/environment.

coordinator: 127.0.0.1:8002

# Worker processes on this host: one for each GPU.
#count: 8
#device: auto
