# One node of 8 H100s: two replicas of 4 GPUs, so that one serves while the other is replaced.
# The model is gated:
#   kubectl create secret generic hub --from-file=hf-token=$HOME/.cache/huggingface/token
model: meta-llama/Llama-3.1-70B-Instruct
tensorParallelSize: 4
flags:
  max-model-len: 32K
secrets:
  hubToken: hub
workers:
  pods: 2
  perPod: 4
  # No GPU is left for a third pod, and a drain of the node must take both.
  surge: false
  maxEvicted: 2
  resources:
    # Each pod downloads the model. A claim in storage.cache would keep one copy for all.
    requests: {cpu: 16, memory: 64Gi, ephemeral-storage: 150Gi}
