{{- /*
A worker joins only the coordinator that has its cluster name, which is a hash of both pods. So any
change rolls both, old workers drain with the old coordinator, and new ones join the new one.
*/}}
{{- $token := "" }}
{{- if not .Values.secrets.clusterToken }}
{{- $token = include "lockstep.generatedSecret" (list . "cluster-token") }}
{{- end }}
{{- $deadline := add 900 (get .Values.flags "load-timeout" | default 3600 | int) }}
{{- range $cell := splitList " " (include "lockstep.cells" .) }}
{{- $context := dict "cell" $cell "clusterName" "" "Values" $.Values "Release" $.Release "Chart" $.Chart }}
{{- $pods := print (include "lockstep.coordinatorPod" $context) (include "lockstep.workerPod" $context) }}
{{- $_ := set $context "clusterName" (print $cell "-" (print $pods $token | sha256sum | trunc 12)) }}
{{- range $component := list "coordinator" "worker" }}
{{- $own := merge (dict "component" $component) $context }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $cell }}-{{ $component }}
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- include "lockstep.labels" $own | nindent 4 }}
spec:
  {{- if eq $component "coordinator" }}
  replicas: 1
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  {{- else }}
  {{- if not $.Values.autoscaling.enabled }}
  replicas: {{ int $.Values.workers.pods }}
  {{- end }}
  strategy:
    # New pods become ready only once a whole replica of them is up.
    {{- if $.Values.workers.surge }}
    rollingUpdate: {maxSurge: 100%, maxUnavailable: 0}
    {{- else }}
    rollingUpdate: {maxSurge: 0, maxUnavailable: {{ include "lockstep.podsPerReplica" $ }}}
    {{- end }}
  {{- end }}
  # Time for the new coordinator to enter the Service before more of the old pods go.
  minReadySeconds: 10
  progressDeadlineSeconds: {{ $deadline }}
  selector:
    matchLabels:
      {{- include "lockstep.selector" $own | nindent 6 }}
  template:
    {{- include (print "lockstep." $component "Pod") $context | nindent 4 }}
{{- end }}
{{- end }}
