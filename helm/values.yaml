# docs/deploying.md explains these, and examples/ has three sets of them.

# Required: the image that you built from deploy/, by a digest or a tag that never moves.
image: ""
imagePullSecrets: []

# Required: a Hugging Face id, or a path under /models.
model: ""
# A replica has as many workers as the larger of these.
tensorParallelSize: 1
expertParallelSize: 1
# Further flags of `lockstep coordinator`, without their dashes: {max-model-len: 32K}.
# Those for ports, keys, TLS, logs and the layout are the chart's own, and are refused here.
flags: {}

# Independent copies of the coordinator and its workers, behind one Service.
cells: 1

workers:
  device: cuda # or cpu
  # In each cell. The coordinator forms as many replicas as their workers allow.
  pods: 1
  # Workers in a pod, each with a GPU. Only those of one pod can share peer memory.
  perPod: 1
  # Whether an upgrade starts new pods before it stops old ones, which needs room for another
  # replica in each cell. Otherwise it replaces one replica's pods at a time.
  surge: true
  # How many pods, over all cells, node drains may have down at once. If evicted pods have nowhere
  # else to run, a drain ends only if this covers all those of a node.
  maxEvicted: 1
  # The size of /dev/shm, for NCCL and UCX. What is used of it counts as the pod's memory.
  sharedMemory: 4Gi
  # The chart adds perPod of these to the pod's limits, and tolerates the taint of that name.
  gpuResource: nvidia.com/gpu
  rdma:
    # What a pod takes from an RDMA device plugin: {rdma/hca_shared_devices_a: 1}.
    resources: {}
    # The Multus networks to attach, by name.
    networks: []
  resources:
    requests: {cpu: 2, memory: 4Gi}
  runtimeClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}

coordinator:
  resources:
    requests: {cpu: 1, memory: 1Gi}
  nodeSelector: {}
  tolerations: []
  affinity: {}

# Each is a volume source, such as {persistentVolumeClaim: {claimName: NAME}}, that the pods of
# the coordinator and of the workers all mount.
storage:
  # Checkpoints, read-only at /models.
  models: {}
  # Downloads and tuning results, at /cache. By default each pod has an emptyDir.
  cache: {}

requireApiKey: true
# The names of your own Secrets. The chart makes up the first two if they are not given, and
# keeps them through upgrades. Give both with `helm template`, which cannot read them back.
secrets:
  apiKeys: "" # `api-keys`: a key on each line
  clusterToken: "" # `cluster-token`: the secret that workers join with
  hubToken: "" # `hf-token`: for gated and private models
  tls: "" # `tls.crt`, `tls.key` and `ca.crt`: TLS on the clients' ports

service:
  type: ClusterIP
  annotations: {}

networkPolicy:
  enabled: true
  # The peers, Prometheus among them, that may reach the API and the metrics. Empty means all.
  from: []

monitoring:
  serviceMonitor: false
  prometheusRule: false
  # A ConfigMap for Grafana's sidecar.
  dashboard: false
  # For those three, so that your Prometheus selects them: {release: NAME}.
  labels: {}

# Between workers.pods and maxPods in each cell. It needs monitoring.serviceMonitor, and
# prometheus-adapter in the cluster.
autoscaling:
  enabled: false
  maxPods: 4
  # A cell gets a replica for each so many sequences that wait or run.
  sequencesPerReplica: 256

log:
  level: info
  format: json

# How long open requests may go on after a pod was told to stop.
drainSeconds: 600

# These are for all pods of coordinators and workers.
env: []
podAnnotations: {}
podLabels: {}
priorityClassName: ""
serviceAccountName: ""
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile:
    type: RuntimeDefault
