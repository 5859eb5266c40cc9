{{- define "lockstep.coordinatorPod" -}}
{{- $values := .Values -}}
{{- /* Longer than the readiness probe takes to fail, plus the time for that to reach every proxy. */ -}}
{{- $drainDelay := 15 -}}
metadata:
  labels:
    {{- include "lockstep.selector" (merge (dict "component" "coordinator") .) | nindent 4 }}
    {{- with $values.podLabels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  annotations: {{ toJson $values.podAnnotations }}
spec:
  {{- include "lockstep.podBasics" . | nindent 2 }}
  {{- include "lockstep.placement" $values.coordinator | nindent 2 }}
  {{- with $values.priorityClassName }}
  priorityClassName: {{ quote . }}
  {{- end }}
  {{- if gt (int $values.cells) 1 }}
  topologySpreadConstraints:
    {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
    - topologyKey: {{ . }}
      maxSkew: 1
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels:
          {{- include "lockstep.selector" (dict "component" "coordinator" "Release" $.Release) | nindent 10 }}
    {{- end }}
  {{- end }}
  terminationGracePeriodSeconds: {{ add $drainDelay $values.drainSeconds }}
  containers:
    - name: coordinator
      {{- include "lockstep.containerBasics" . | nindent 6 }}
      command: [lockstep, coordinator]
      args:
        - {{ include "lockstep.argument" $values.model }}
        {{- include "lockstep.commonArgs" . | nindent 8 }}
        - --grpc-port=8001
        - --cluster-port=8002
        - --drain-delay={{ $drainDelay }}
        - --data-parallel-size=auto
        - --tensor-parallel-size={{ int $values.tensorParallelSize }}
        - --expert-parallel-size={{ int $values.expertParallelSize }}
        {{- if $values.requireApiKey }}
        {{- /* An empty file is refused, where an empty variable would admit everybody. */}}
        - --api-key-file=/secrets/api-keys/api-keys
        {{- end }}
        {{- if $values.secrets.tls }}
        - --ssl-certfile=/secrets/tls/tls.crt
        - --ssl-keyfile=/secrets/tls/tls.key
        {{- end }}
        {{- range $name, $value := $values.flags }}
        {{- if not (kindIs "invalid" $value) }}
        - {{ include "lockstep.argument" (print "--" $name "=" (ternary $value (toJson $value) (kindIs "string" $value))) }}
        {{- end }}
        {{- end }}
      env:
        {{- include "lockstep.noGpus" . | nindent 8 }}
        {{- include "lockstep.env" . | nindent 8 }}
      ports:
        - {name: http, containerPort: 8000}
        - {name: grpc, containerPort: 8001}
        - {name: cluster, containerPort: 8002}
      {{- include "lockstep.probes" (ternary "HTTP" "HTTPS" (empty $values.secrets.tls)) | nindent 6 }}
      resources: {{ toJson $values.coordinator.resources }}
      volumeMounts:
        {{- include "lockstep.mounts" . | nindent 8 }}
        {{- if $values.requireApiKey }}
        - {name: api-keys, mountPath: /secrets/api-keys, readOnly: true}
        {{- end }}
        {{- if $values.secrets.tls }}
        - {name: tls, mountPath: /secrets/tls, readOnly: true}
        {{- end }}
  volumes:
    {{- include "lockstep.volumes" . | nindent 4 }}
    {{- if $values.requireApiKey }}
    {{- include "lockstep.secretVolume" (list "api-keys" (include "lockstep.apiKeysSecret" .) "api-keys") | nindent 4 }}
    {{- end }}
    {{- with $values.secrets.tls }}
    {{- include "lockstep.secretVolume" (list "tls" . "tls.crt" "tls.key") | nindent 4 }}
    {{- end }}
{{- end }}

{{/* The kubelet would expand $(NAME) in a user's text, and $(HF_TOKEN) is a secret. */}}
{{- define "lockstep.argument" -}}
{{ replace "$" "$$" . | toJson }}
{{- end }}
