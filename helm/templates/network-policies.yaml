{{- if .Values.networkPolicy.enabled }}
{{- range $cell := splitList " " (include "lockstep.cells" .) }}
{{- range $component := list "coordinator" "worker" }}
{{- $own := merge (dict "cell" $cell "component" $component) $ }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $cell }}-{{ $component }}
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- include "lockstep.labels" $own | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "lockstep.selector" $own | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: 8000
        {{- if eq $component "coordinator" }}
        - port: 8001
        {{- end }}
      {{- with $.Values.networkPolicy.from }}
      from:
        {{- toYaml . | nindent 8 }}
        - podSelector:
            matchLabels:
              {{- include "lockstep.selector" (merge (dict "component" "test") $) | nindent 14 }}
      {{- end }}
    - from:
        - podSelector:
            matchLabels:
              {{- include "lockstep.selector" (merge (dict "cell" $cell "component" "worker") $) | nindent 14 }}
      {{- if eq $component "coordinator" }}
      ports:
        - port: 8002
      {{- else }}
      # Every port, since UCX and NCCL choose their own.
      {{- end }}
{{- end }}
{{- end }}
{{- end }}
