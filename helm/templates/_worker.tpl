{{- define "lockstep.workerPod" -}}
{{- $values := .Values -}}
{{- $workers := deepCopy $values.workers -}}
{{- $limits := merge dict $workers.rdma.resources ($workers.resources.limits | default dict) -}}
{{- if eq $workers.device "cuda" -}}
{{- $_ := set $limits $workers.gpuResource $workers.perPod -}}
{{- $_ = set $workers "tolerations" (append $workers.tolerations (dict "key" $workers.gpuResource "operator" "Exists" "effect" "NoSchedule")) -}}
{{- end -}}
{{- $annotations := deepCopy $values.podAnnotations -}}
{{- with $workers.rdma.networks -}}
{{- $_ := set $annotations "k8s.v1.cni.cncf.io/networks" (join "," .) -}}
{{- end -}}
{{- /* The last replica must take requests for as long as its coordinator does. */ -}}
{{- $drainDelay := 20 -}}
metadata:
  labels:
    {{- include "lockstep.selector" (merge (dict "component" "worker") .) | nindent 4 }}
    {{- with $values.podLabels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  annotations: {{ toJson $annotations }}
spec:
  {{- include "lockstep.podBasics" . | nindent 2 }}
  {{- include "lockstep.placement" $workers | nindent 2 }}
  {{- with $values.priorityClassName }}
  priorityClassName: {{ quote . }}
  {{- end }}
  {{- with $workers.runtimeClassName }}
  runtimeClassName: {{ quote . }}
  {{- end }}
  terminationGracePeriodSeconds: {{ add $drainDelay $values.drainSeconds }}
  containers:
    # One container for all of the pod's workers, since each must see the others' GPUs.
    - name: worker
      {{- include "lockstep.containerBasics" . | nindent 6 }}
      command: [lockstep, worker]
      args:
        {{- include "lockstep.commonArgs" . | nindent 8 }}
        - --coordinator={{ .cell }}-coordinator.{{ .Release.Namespace }}.svc:8002
        - --device={{ $workers.device }}
        - --count={{ int $workers.perPod }}
        - --drain-delay={{ $drainDelay }}
      env:
        {{- if eq $workers.device "cpu" }}
        {{- include "lockstep.noGpus" . | nindent 8 }}
        {{- end }}
        {{- include "lockstep.env" . | nindent 8 }}
      ports:
        - {name: http, containerPort: 8000}
      {{- include "lockstep.probes" "HTTP" | nindent 6 }}
      resources: {{ set $workers.resources "limits" $limits | toJson }}
      volumeMounts:
        {{- include "lockstep.mounts" . | nindent 8 }}
        - {name: shm, mountPath: /dev/shm}
  volumes:
    {{- include "lockstep.volumes" . | nindent 4 }}
    - name: shm
      emptyDir: {medium: Memory, sizeLimit: {{ $workers.sharedMemory }}}
{{- end }}
