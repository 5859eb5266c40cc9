{{- /* Refuses what values.schema.json cannot express. It renders nothing. */}}
{{- $tensor := int .Values.tensorParallelSize }}
{{- $expert := int .Values.expertParallelSize }}
{{- $ranks := int (include "lockstep.ranks" .) }}
{{- $step := int (include "lockstep.podsPerReplica" .) }}
{{- $workers := .Values.workers }}
{{- $pods := int $workers.pods }}
{{- $perPod := int $workers.perPod }}

{{- $_ := required "image is required: build one from deploy/, push it, and --set image=NAME:TAG" .Values.image }}
{{- $_ = required "model is required: a Hugging Face id, or a path under /models" .Values.model }}
{{- if not (regexMatch "^$|^/|^\\w[^/\\s]*/\\S+$" .Values.model) }}
{{- fail (printf "model must be a Hugging Face id (owner/name) or a path under /models, not %q" .Values.model) }}
{{- end }}
{{- if and (hasPrefix "/models" .Values.model) (not .Values.storage.models) }}
{{- fail (printf "model is %s, but storage.models names no volume to mount at /models" .Values.model) }}
{{- end }}

{{- if mod $ranks (min $tensor $expert) }}
{{- fail (printf "of tensorParallelSize (%d) and expertParallelSize (%d), the larger must be a multiple of the smaller" $tensor $expert) }}
{{- end }}
{{- if and (gt $expert 1) (gt $ranks 128) }}
{{- fail (printf "experts are spread over at most 128 workers, not %d" $ranks) }}
{{- end }}
{{- if and (mod $ranks $perPod) (mod $perPod $ranks) }}
{{- fail (printf "a replica has %d workers, so workers.perPod must be a divisor or a multiple of that, not %d" $ranks $perPod) }}
{{- end }}
{{- if lt $pods $step }}
{{- fail (printf "a replica has %d workers, so with workers.perPod %d it needs %d pods, and workers.pods is %d" $ranks $perPod $step $pods) }}
{{- end }}

{{- $transport := get .Values.flags "transport" | default "auto" }}
{{- if and (eq $workers.device "cpu") (not (has $transport (list "auto" "ucx"))) }}
{{- fail (printf "flags.transport is %s, which needs GPUs, and workers.device is cpu" $transport) }}
{{- end }}
{{- if and (hasPrefix "peer" $transport) (or (gt $step 1) (gt $ranks 16)) }}
{{- fail (printf "flags.transport is %s, which joins at most 16 workers of one pod, and a replica has %d in %d pod(s)" $transport $ranks $step) }}
{{- end }}

{{- if not (regexMatch "^[1-9][0-9]*Gi$" $workers.sharedMemory) }}
{{- fail (printf "workers.sharedMemory must be whole gibibytes, and NCCL needs 1Gi at least, not %q" $workers.sharedMemory) }}
{{- end }}
{{- range list "requests" "limits" }}
{{- if hasKey (get $workers.resources . | default dict) $workers.gpuResource }}
{{- fail (printf "workers.resources.%s has %s; workers.perPod sets the number of GPUs" . $workers.gpuResource) }}
{{- end }}
{{- end }}

{{- if .Values.autoscaling.enabled }}
{{- $most := int .Values.autoscaling.maxPods }}
{{- if not .Values.monitoring.serviceMonitor }}
{{- fail "autoscaling reads the queue from Prometheus, so it needs monitoring.serviceMonitor" }}
{{- end }}
{{- if le $most $pods }}
{{- fail (printf "autoscaling.maxPods (%d) must be above workers.pods (%d)" $most $pods) }}
{{- end }}
{{- if or (mod $most $step) (mod $pods $step) }}
{{- fail (printf "a replica has %d pods, so workers.pods (%d) and autoscaling.maxPods (%d) must be multiples of that" $step $pods $most) }}
{{- end }}
{{- end }}

{{- if and .Values.secrets.apiKeys (not .Values.requireApiKey) }}
{{- fail "secrets.apiKeys is set, but requireApiKey is false" }}
{{- end }}
{{- range .Values.env }}
{{- if has .name (list "HF_TOKEN" "LOCKSTEP_API_KEY" "LOCKSTEP_CLUSTER_TOKEN") }}
{{- fail (printf "env has %s; put it in a Secret, and name that under `secrets`" .name) }}
{{- end }}
{{- end }}
{{- range $label, $_ := .Values.podLabels }}
{{- if has $label (list "app.kubernetes.io/name" "app.kubernetes.io/instance" "app.kubernetes.io/component" "lockstep/cell") }}
{{- fail (printf "podLabels has %s, by which the chart selects its pods" $label) }}
{{- end }}
{{- end }}
