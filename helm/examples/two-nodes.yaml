# Two nodes of 8 H100s: one replica whose experts are spread over all 16. Its four attention groups
# each stay within a pod, on peer memory; tokens reach their experts over NCCL and RDMA.
# The claim `models` holds the checkpoint, and must be readable from several nodes.
model: /models/Qwen3-30B-A3B
tensorParallelSize: 4
expertParallelSize: 16
flags:
  served-model-name: Qwen/Qwen3-30B-A3B
  max-model-len: 32K
storage:
  models:
    persistentVolumeClaim: {claimName: models}
workers:
  pods: 2
  perPod: 8
  # With no GPUs for a second replica, an upgrade stops serving until the new one has loaded.
  surge: false
  rdma:
    # The name is your device plugin's.
    resources: {rdma/hca_shared_devices_a: 1}
  resources:
    requests: {cpu: 32, memory: 128Gi}
env:
  # Ranks find each other over the pods' own network.
  - {name: UCX_NET_DEVICES, value: eth0}
  - {name: NCCL_SOCKET_IFNAME, value: eth0}
