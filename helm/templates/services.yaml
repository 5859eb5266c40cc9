apiVersion: v1
kind: Service
metadata:
  name: {{ include "lockstep.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "lockstep.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "lockstep.selector" (merge (dict "component" "coordinator") .) | nindent 4 }}
  ports:
    - name: http
      port: 8000
      targetPort: http
      appProtocol: {{ if .Values.secrets.tls }}https{{ else }}http{{ end }}
    - name: grpc
      port: 8001
      targetPort: grpc
      appProtocol: {{ if .Values.secrets.tls }}https{{ else }}kubernetes.io/h2c{{ end }}
{{- range $cell := splitList " " (include "lockstep.cells" .) }}
{{- range $component := list "coordinator" "worker" }}
{{- $own := merge (dict "cell" $cell "component" $component) $ }}
---
# Lists the pods for Prometheus{{ if eq $component "coordinator" }}, and for workers, without which no coordinator is ready{{ end }}.
apiVersion: v1
kind: Service
metadata:
  name: {{ $cell }}-{{ $component }}
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- include "lockstep.labels" $own | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "lockstep.selector" $own | nindent 4 }}
  ports:
    - {name: http, port: 8000, targetPort: http}
    {{- if eq $component "coordinator" }}
    - {name: cluster, port: 8002, targetPort: cluster}
    {{- end }}
{{- end }}
{{- end }}
