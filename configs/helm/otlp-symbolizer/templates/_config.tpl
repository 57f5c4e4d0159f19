{{/* The stage's configuration, as YAML. */}}
{{- define "otlp-symbolizer.config" -}}
{{- $own := deepCopy .Values.config -}}
{{- $config := include "otlp-symbolizer.recommendedConfig" . | fromYaml -}}
{{- /* The stage has one receiver and one exporter, so one of another kind replaces the chart's. */ -}}
{{- range $end, $kinds := pick $own "receivers" "exporters" -}}
  {{- range $kind, $_ := get $config $end -}}
    {{- if and $kinds (not (hasKey $kinds $kind)) }}{{ $_ := unset (get $config $end) $kind }}{{ end -}}
  {{- end -}}
{{- end -}}
{{- include "otlp-symbolizer.merge" (list $config $own) -}}
{{- if not $config.exporters -}}
  {{- fail "say where profiles go: set exporter.endpoint, kafka.brokers or both" -}}
{{- end -}}
{{- /* The other topics take their connection from a Kafka end, if there is one. */ -}}
{{- if and .Values.kafka.brokers (not (or $config.receivers.kafka $config.exporters.kafka)) -}}
  {{- range $section := pick $config "defer" "overflow" "dead_letter" -}}
    {{- if not $section.kafka.brokers -}}
      {{- include "otlp-symbolizer.merge" (list $section (dict "kafka" $.Values.kafka)) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- include "otlp-symbolizer.refuseSecrets" (list "" $config) -}}
{{- toYaml $config -}}
{{- end -}}

{{- define "otlp-symbolizer.recommendedConfig" -}}
{{- $kafka := .Values.kafka -}}
{{- $endpoint := .Values.exporter.endpoint -}}
receivers:
{{- if and $kafka.brokers (not (hasKey (.Values.config.receivers | default dict) "otlp")) }}
  kafka:
    group_id: otlp-symbolizer
    profiles: {topics: [otlp_profiles]}
    {{- toYaml $kafka | nindent 4 }}
{{- else }}
  otlp:
    protocols:
      grpc: {endpoint: "0.0.0.0:4317"}
      http: {endpoint: "0.0.0.0:4318"}
{{- end }}

symbolizer:
  {{- $sources := list }}
  {{- $image := dict "registries" .Values.registries }}
  {{- with .Values.store.url }}
    {{- /* A new pod, whose cache is empty, then downloads indexes and builds none. */}}
    {{- $sources = list (dict "store" (dict "url" . "share_indexes" true)) }}
    {{- $_ := set $image "copy_to" (dict "url" .) }}
  {{- end }}
  {{- if .Values.registries }}{{ $sources = append $sources (dict "image" $image) }}{{ end }}
  sources: {{ concat $sources .Values.extraSources | default list | toJson }}

exporters:
{{- if regexMatch "^https?://" $endpoint }}
  otlp_http: {endpoint: {{ toJson $endpoint }}}
{{- else if $endpoint }}
  otlp_grpc:
    endpoint: {{ toJson $endpoint }}
    {{- if .Values.exporter.insecure }}
    tls: {insecure: true}
    {{- end }}
{{- else if $kafka.brokers }}
  kafka:
    profiles: {topic: otlp_profiles_symbolized}
    producer: {max_message_bytes: 16MiB}
    {{- toYaml $kafka | nindent 4 }}
{{- else }} {}
{{- end }}

{{- if $kafka.brokers }}
defer: {kafka: {topic: otlp_profiles_deferred}}
dead_letter: {kafka: {topic: otlp_profiles_dead_letter}}
{{- if $endpoint }}
overflow: {kafka: {topic: otlp_profiles_overflow}}
{{- end }}
{{- end }}

telemetry:
  endpoint: "0.0.0.0:8888"
  logs: {encoding: json}
{{- end -}}

{{/* Lays the second mapping over the first. Unlike mergeOverwrite, it keeps a bare key such as `tls:` for the stage to judge.
Only a section that the first has is removed by a null. */}}
{{- define "otlp-symbolizer.merge" -}}
{{- $base := first . -}}
{{- range $key, $value := last . -}}
  {{- if not (kindIs "map" (get $base $key)) -}}
    {{- $_ := set $base $key $value -}}
  {{- else if kindIs "map" $value -}}
    {{- include "otlp-symbolizer.merge" (list (get $base $key) $value) -}}
  {{- else if kindIs "invalid" $value -}}
    {{- $_ := unset $base $key -}}
  {{- else -}}
    {{- $_ := set $base $key $value -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{/* Takes a key's path and its value. Whoever may read ConfigMaps could read a secret that is written out. */}}
{{- define "otlp-symbolizer.refuseSecrets" -}}
{{- $path := first . -}}
{{- $value := last . -}}
{{- if kindIs "map" $value -}}
  {{- if and (hasKey $value "name") (hasKey $value "value") }}{{ $value = dict (toString $value.name) $value.value }}{{ end -}}
  {{- range $key, $inner := $value -}}
    {{- include "otlp-symbolizer.refuseSecrets" (list (printf "%s.%s" $path $key) $inner) -}}
  {{- end -}}
{{- else if kindIs "slice" $value -}}
  {{- range $value }}{{ include "otlp-symbolizer.refuseSecrets" (list $path .) }}{{ end -}}
{{- else if $value -}}
  {{- $isSecret := regexMatch "(?i)(password|secret|token|authorization|cookie|key_pem|(api|access|account|sas)[-_]?key)$" $path -}}
  {{- $isSecret = or $isSecret (regexMatch "(?i)\\.headers\\.[^.]*(auth|bearer|cookie|credential|dsn|honeycomb-team|jwt|key|pass|secret|session|sig|token)[^.]*$" $path) -}}
  {{- $text := toString $value -}}
  {{- if or (and $isSecret (not (contains "${" $text))) (regexMatch "https?://[^/@$]+@|://[^/@$]*:[^/@$]+@" $text) -}}
    {{- fail (printf "%s holds a secret: write ${env:NAME} in its place, and supply that through env or envFrom" (trimPrefix "." $path)) -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{/* The port of each listener in the configuration, by name. */}}
{{- define "otlp-symbolizer.ports" -}}
{{- $config := include "otlp-symbolizer.config" . | fromYaml -}}
{{- $listeners := dict "telemetry" $config.telemetry "otlp-grpc" ((($config.receivers).otlp).protocols).grpc "otlp-http" ((($config.receivers).otlp).protocols).http "uploads" ($config.uploads).parca -}}
{{- $ports := dict -}}
{{- range $name, $listener := $listeners -}}
  {{- with regexFind ":[0-9]+$" (($listener).endpoint | default "") -}}
    {{- $_ := set $ports $name (trimPrefix ":" . | int) -}}
  {{- end -}}
{{- end -}}
{{- toYaml $ports -}}
{{- end -}}
