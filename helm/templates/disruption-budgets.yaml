{{- /* Each spans the cells, or a drain could take all of their last replicas at once. */}}
{{- range $component, $most := dict "coordinator" 1 "worker" .Values.workers.maxEvicted }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "lockstep.name" $ }}-{{ $component }}
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- include "lockstep.labels" $ | nindent 4 }}
spec:
  maxUnavailable: {{ int $most }}
  # A pod that waits for the rest of its replica may never become ready.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "lockstep.selector" (merge (dict "component" $component) $) | nindent 6 }}
{{- end }}
