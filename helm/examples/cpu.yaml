# No GPU: a small model from the hub, as two replicas of two workers each.
model: HuggingFaceTB/SmolLM2-135M-Instruct
tensorParallelSize: 2
flags:
  max-model-len: 4K
  kv-cache-memory-bytes: 256M
workers:
  device: cpu
  pods: 2
  perPod: 2
  sharedMemory: 1Gi
  resources:
    requests: {cpu: 2, memory: 2Gi}
    # The workers of a pod divide its limits.
    limits: {cpu: 2, memory: 2Gi}
coordinator:
  resources:
    requests: {cpu: 250m, memory: 512Mi}
