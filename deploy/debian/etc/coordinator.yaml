# The flags of lockstep-coordinator.service: see `lockstep coordinator --help`.
# Keys and tokens go in /etc/lockstep/environment.

# Required: a Hugging Face id, or a folder or GGUF file that the user lockstep can read on every host.
#model: Qwen/Qwen3-8B

# Any other address needs LOCKSTEP_CLUSTER_TOKEN, and should have LOCKSTEP_API_KEY.
host: 127.0.0.1
#port: 8000
#grpc-port: 8001
#cluster-port: 8002

#tensor-parallel-size: 1
#data-parallel-size: auto
