{{/* Leaves room for "-15-coordinator" within the 63 characters of a Service's name. */}}
{{- define "lockstep.name" -}}
{{- $name := ternary .Release.Name (print .Release.Name "-lockstep") (contains "lockstep" .Release.Name) -}}
{{- if gt (len $name) 48 -}}
{{- $name = print (trunc 39 $name) "-" (sha256sum $name | trunc 8) -}}
{{- end -}}
{{- $name -}}
{{- end }}

{{/* The name that the certificate in secrets.tls must have. */}}
{{- define "lockstep.host" -}}
{{ include "lockstep.name" . }}.{{ .Release.Namespace }}.svc
{{- end }}

{{/*
Templates of a cell get the chart's context with `cell` added. The selectors below narrow with it,
and with `component`, where those are present.
*/}}
{{- define "lockstep.selector" -}}
app.kubernetes.io/name: lockstep
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- with .component }}
app.kubernetes.io/component: {{ . }}
{{- end }}
{{- with .cell }}
lockstep/cell: {{ . }}
{{- end }}
{{- end }}

{{- define "lockstep.labels" -}}
{{ include "lockstep.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ print .Chart.Name "-" .Chart.Version | replace "+" "_" }}
{{- end }}

{{/* The cells' names, with spaces between them. */}}
{{- define "lockstep.cells" -}}
{{- range $index := until (int .Values.cells) }}
{{- if $index }} {{ end }}{{ include "lockstep.name" $ }}-{{ $index }}
{{- end }}
{{- end }}

{{- define "lockstep.apiKeysSecret" -}}
{{ .Values.secrets.apiKeys | default (print (include "lockstep.name" .) "-api-keys") }}
{{- end }}

{{- define "lockstep.clusterTokenSecret" -}}
{{ .Values.secrets.clusterToken | default (print (include "lockstep.name" .) "-cluster-token") }}
{{- end }}

{{/*
(list CONTEXT KEY) gives, in base64, what the chart's own Secret of that key holds already, or else
a new value, which is remembered so that all templates see the same.
*/}}
{{- define "lockstep.generatedSecret" -}}
{{- $root := first . }}
{{- $key := last . }}
{{- if not (hasKey $root.Values.secrets $key) }}
{{- $held := lookup "v1" "Secret" $root.Release.Namespace (print (include "lockstep.name" $root) "-" $key) }}
{{- $_ := set $root.Values.secrets $key (dig "data" $key "" $held | default (randAlphaNum 40 | b64enc)) }}
{{- end }}
{{- get $root.Values.secrets $key }}
{{- end }}
