{{- define "lockstep.monitoringLabels" -}}
{{ merge dict .Values.monitoring.labels (include "lockstep.labels" . | fromYaml) | toYaml }}
{{- end }}

{{- if .Values.monitoring.serviceMonitor }}
{{- range $component := list "coordinator" "worker" }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "lockstep.name" $ }}-{{ $component }}
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- include "lockstep.monitoringLabels" $ | nindent 4 }}
spec:
  jobLabel: lockstep/cell
  selector:
    matchLabels:
      {{- include "lockstep.selector" (merge (dict "component" $component) $) | nindent 6 }}
  endpoints:
    - port: http
      path: /metrics
      interval: 15s
      {{- if and $.Values.secrets.tls (eq $component "coordinator") }}
      scheme: https
      tlsConfig:
        serverName: {{ include "lockstep.host" $ }}
        ca:
          secret: {name: {{ quote $.Values.secrets.tls }}, key: ca.crt}
      {{- end }}
{{- end }}
{{- end }}

{{- if .Values.monitoring.prometheusRule }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "lockstep.name" . }}-alerts
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "lockstep.monitoringLabels" . | nindent 4 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}

{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "lockstep.name" . }}-dashboard
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- merge (include "lockstep.monitoringLabels" . | fromYaml) (dict "grafana_dashboard" "1") | toYaml | nindent 4 }}
data:
  lockstep.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
