# Generates a few tokens through the Service. It sends token ids, so any model will do.
apiVersion: v1
kind: Pod
metadata:
  name: {{ include "lockstep.name" . }}-test
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "lockstep.labels" (merge (dict "component" "test") .) | nindent 4 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  {{- include "lockstep.podBasics" . | nindent 2 }}
  {{- include "lockstep.placement" .Values.coordinator | nindent 2 }}
  restartPolicy: Never
  containers:
    - name: test
      {{- include "lockstep.containerBasics" . | nindent 6 }}
      {{- if .Values.requireApiKey }}
      command:
        - sh
        - -c
        # A client sends one key: the first line that is not blank or a comment.
        - |
          LOCKSTEP_API_KEY=$(sed -En '/^\s*[^#[:space:]]/ { s/^\s+|\s+$//g; p; q }' "$0") exec "$@"
        - /secrets/api-keys/api-keys
      {{- else }}
      command: [env]
      {{- end }}
      args:
        - lockstep
        - bench
        - --address={{ include "lockstep.host" . }}:8001
        - --requests=1
        - --warmup=0
        - --input-len=8
        - --output-len=8
        {{- if .Values.secrets.tls }}
        - --ssl-ca-certs=/secrets/tls/ca.crt
        {{- end }}
      env:
        {{- include "lockstep.noGpus" . | nindent 8 }}
      resources:
        requests: {cpu: 100m, memory: 128Mi}
        limits: {cpu: 1, memory: 512Mi}
      volumeMounts:
        {{- if .Values.requireApiKey }}
        - {name: api-keys, mountPath: /secrets/api-keys, readOnly: true}
        {{- end }}
        {{- if .Values.secrets.tls }}
        - {name: tls, mountPath: /secrets/tls, readOnly: true}
        {{- end }}
  volumes:
    {{- if .Values.requireApiKey }}
    {{- include "lockstep.secretVolume" (list "api-keys" (include "lockstep.apiKeysSecret" .) "api-keys") | nindent 4 }}
    {{- end }}
    {{- with .Values.secrets.tls }}
    {{- include "lockstep.secretVolume" (list "tls" . "ca.crt") | nindent 4 }}
    {{- end }}
