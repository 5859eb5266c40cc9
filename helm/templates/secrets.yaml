{{- $wanted := dict "cluster-token" (not .Values.secrets.clusterToken) "api-keys" (and .Values.requireApiKey (not .Values.secrets.apiKeys)) }}
{{- range $key, $generated := $wanted }}
{{- if $generated }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "lockstep.name" $ }}-{{ $key }}
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- include "lockstep.labels" $ | nindent 4 }}
data:
  {{ $key }}: {{ include "lockstep.generatedSecret" (list $ $key) | quote }}
{{- end }}
{{- end }}
