{{/* What the pods of coordinators, workers and the test have in common. */}}

{{- define "lockstep.podBasics" -}}
automountServiceAccountToken: false
enableServiceLinks: false
{{- with .Values.serviceAccountName }}
serviceAccountName: {{ quote . }}
{{- end }}
{{- with .Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
securityContext: {{ toJson .Values.podSecurityContext }}
{{- end }}

{{- define "lockstep.containerBasics" -}}
image: {{ quote .Values.image }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end }}

{{/* The CUDA image asks NVIDIA's runtime for every GPU of the node, unless a pod was given some. */}}
{{- define "lockstep.noGpus" -}}
- {name: NVIDIA_VISIBLE_DEVICES, value: void}
{{- end }}

{{/* (list VOLUME SECRET KEY...): a pod sees only the keys that it needs. */}}
{{- define "lockstep.secretVolume" -}}
- name: {{ index . 0 }}
  secret:
    secretName: {{ index . 1 | quote }}
    items:
      {{- range slice . 2 }}
      - {key: {{ . }}, path: {{ . }}}
      {{- end }}
{{- end }}

{{/* The rest is for coordinators and workers. */}}

{{- define "lockstep.commonArgs" -}}
- --host=0.0.0.0
- --port=8000
- --cluster-name={{ .clusterName }}
- --log-level={{ .Values.log.level }}
- --log-format={{ .Values.log.format }}
{{- end }}

{{- define "lockstep.env" -}}
- {name: HOME, value: /cache}
- {name: XDG_CACHE_HOME, value: /cache}
- {name: HF_HUB_DISABLE_PROGRESS_BARS, value: "1"}
- name: LOCKSTEP_CLUSTER_TOKEN
  valueFrom:
    secretKeyRef: {name: {{ include "lockstep.clusterTokenSecret" . | quote }}, key: cluster-token}
{{- with .Values.secrets.hubToken }}
- name: HF_TOKEN
  valueFrom:
    secretKeyRef: {name: {{ quote . }}, key: hf-token}
{{- end }}
{{- range .Values.env }}
- {{ toJson . }}
{{- end }}
{{- end }}

{{/*
Takes the scheme. The port opens before any download, and /livez answers throughout, so no probe
limits how long a load may take: --load-timeout does.
*/}}
{{- define "lockstep.probes" -}}
startupProbe:
  httpGet: {path: /livez, port: http, scheme: {{ . }}}
  periodSeconds: 2
  timeoutSeconds: 2
  failureThreshold: 150
livenessProbe:
  httpGet: {path: /livez, port: http, scheme: {{ . }}}
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /health, port: http, scheme: {{ . }}}
  periodSeconds: 2
  timeoutSeconds: 2
  failureThreshold: 2
{{- end }}

{{- define "lockstep.mounts" -}}
- {name: cache, mountPath: /cache}
- {name: tmp, mountPath: /tmp}
{{- if .Values.storage.models }}
- {name: models, mountPath: /models, readOnly: true}
{{- end }}
{{- end }}

{{- define "lockstep.volumes" -}}
- {{ merge (dict "name" "cache") (.Values.storage.cache | default (dict "emptyDir" dict)) | toJson }}
- {name: tmp, emptyDir: {}}
{{- with deepCopy .Values.storage.models }}
{{- /* Or else fsGroup would change the owner of every checkpoint. */}}
{{- with .persistentVolumeClaim }}{{ $_ := set . "readOnly" true }}{{ end }}
- {{ set . "name" "models" | toJson }}
{{- end }}
{{- end }}

{{/* Takes the values of the coordinator or of the workers. */}}
{{- define "lockstep.placement" -}}
nodeSelector: {{ toJson .nodeSelector }}
tolerations: {{ toJson .tolerations }}
{{- with .affinity }}
affinity: {{ toJson . }}
{{- end }}
{{- end }}
