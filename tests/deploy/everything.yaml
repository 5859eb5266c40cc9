# Every option of the chart, on.
model: /models/Qwen3-30B-A3B
imagePullSecrets: [{name: registry}]
tensorParallelSize: 4
expertParallelSize: 8
flags:
  served-model-name: costs $(HF_TOKEN) or $$5
  chat-template: "{% for m in messages %}\n\"{{ m.content }}\" # é\n{% endfor %}"
  enable-prefix-caching: false
  vllm-metrics: true
  gpu-memory-utilization: 0.85
  max-queued-requests: 10000000
  load-timeout: 7200
  max-model-len: 8K
  tokenizer: null
cells: 2
workers:
  pods: 4
  perPod: 4
  maxEvicted: 2
  sharedMemory: 8Gi
  rdma:
    resources: {rdma/hca_shared_devices_a: 1}
    networks: [first-rail, second-rail]
  resources:
    limits: {memory: 256Gi}
  runtimeClassName: nvidia
  nodeSelector: {pool: gpu}
  tolerations: [{key: reserved, operator: Exists}]
  affinity:
    nodeAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        - weight: 1
          preference:
            matchExpressions: [{key: fabric, operator: Exists}]
coordinator:
  nodeSelector: {pool: general}
  tolerations: [{key: reserved, operator: Exists}]
storage:
  models:
    persistentVolumeClaim: {claimName: models}
  cache:
    persistentVolumeClaim: {claimName: cache}
secrets: {apiKeys: own-keys, clusterToken: own-token, hubToken: hub, tls: certificate}
service:
  type: LoadBalancer
  annotations: {example.org/internal: "true"}
networkPolicy:
  from:
    - podSelector:
        matchLabels: {role: client}
monitoring:
  serviceMonitor: true
  prometheusRule: true
  dashboard: true
  labels: {release: monitoring}
autoscaling: {enabled: true, maxPods: 8, sequencesPerReplica: 100}
log: {level: debug, format: text}
drainSeconds: 60
env:
  - {name: NCCL_DEBUG, value: WARN}
  - name: NODE
    valueFrom:
      fieldRef: {fieldPath: spec.nodeName}
podAnnotations: {example.org/owner: serving}
podLabels: {team: serving}
priorityClassName: serving
serviceAccountName: serving
