{{- define "lockstep.ranks" -}}
{{ max .Values.tensorParallelSize .Values.expertParallelSize }}
{{- end }}

{{/* The fewest pods that hold a whole number of replicas: the step of upgrades and of scaling. */}}
{{- define "lockstep.podsPerReplica" -}}
{{ max 1 (div (include "lockstep.ranks" .) .Values.workers.perPod) }}
{{- end }}

{{- define "lockstep.replicasPerPod" -}}
{{ max 1 (div .Values.workers.perPod (include "lockstep.ranks" .)) }}
{{- end }}

{{/* Of one cell. */}}
{{- define "lockstep.replicas" -}}
{{ div (mul .Values.workers.pods .Values.workers.perPod) (include "lockstep.ranks" .) }}
{{- end }}
