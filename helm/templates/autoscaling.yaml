{{- if .Values.autoscaling.enabled }}
{{- $cells := splitList " " (include "lockstep.cells" .) }}
{{- $step := include "lockstep.podsPerReplica" . }}
{{- $sequences := mul .Values.autoscaling.sequencesPerReplica (include "lockstep.replicasPerPod" .) }}
---
# An autoscaler cannot round to whole replicas, so Prometheus works out the number of pods.
# Running sequences count too: the queue alone is empty as soon as there are enough replicas.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "lockstep.name" . }}-autoscaling
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "lockstep.monitoringLabels" . | nindent 4 }}
spec:
  groups:
    - name: lockstep-autoscaling
      rules:
        {{- range $cells }}
        {{- $series := printf "{namespace=%q, service=\"%s-coordinator\"}" $.Release.Namespace . }}
        - record: lockstep_worker_pods_wanted
          expr: |
            {{ $step }} * ceil(sum by (namespace, service) (
              avg_over_time(lockstep_sequences_waiting{{ $series }}[1m])
              + avg_over_time(lockstep_sequences_running{{ $series }}[1m])
            ) / {{ $sequences }})
        {{- end }}
{{- range $cell := $cells }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ $cell }}-worker
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- include "lockstep.labels" (merge (dict "cell" $cell "component" "worker") $) | nindent 4 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ $cell }}-worker}
  minReplicas: {{ int $.Values.workers.pods }}
  maxReplicas: {{ int $.Values.autoscaling.maxPods }}
  metrics:
    - type: Object
      object:
        describedObject: {apiVersion: v1, kind: Service, name: {{ $cell }}-coordinator}
        metric: {name: lockstep_worker_pods_wanted}
        target: {type: AverageValue, averageValue: "1"}
  behavior:
    scaleUp:
      policies:
        - {type: Pods, value: {{ $step }}, periodSeconds: 30}
    scaleDown:
      # A replica takes minutes to load again.
      stabilizationWindowSeconds: 600
      policies:
        - {type: Pods, value: {{ $step }}, periodSeconds: 300}
{{- end }}
{{- end }}
