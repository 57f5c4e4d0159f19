{{/* It leaves room for a suffix within the 63 characters of a label. */}}
{{- define "otlp-symbolizer.name" -}}
{{- $name := contains "otlp-symbolizer" .Release.Name | ternary .Release.Name (printf "%s-otlp-symbolizer" .Release.Name) -}}
{{- $name | trunc 53 | trimSuffix "-" -}}
{{- end -}}

{{- define "otlp-symbolizer.selector" -}}
app.kubernetes.io/name: otlp-symbolizer
app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end -}}

{{/* Takes the root as `root`, and optionally a `suffix` for the name and more `labels`. */}}
{{- define "otlp-symbolizer.metadata" -}}
name: {{ include "otlp-symbolizer.name" .root }}{{ .suffix | default "" }}
namespace: {{ quote .root.Release.Namespace }}
labels:
  {{- $labels := dict "app.kubernetes.io/version" .root.Chart.AppVersion "app.kubernetes.io/managed-by" .root.Release.Service }}
  {{- merge $labels (include "otlp-symbolizer.selector" .root | fromYaml) (.labels | default dict) | toYaml | nindent 2 }}
{{- end -}}

{{/*
A pod's spec, up to and including its one container, so that the caller can add keys to that.
Takes the root as `root`, and the `suffix` in the names of its ServiceAccount and ConfigMap.
*/}}
{{- define "otlp-symbolizer.pod" -}}
{{- $name := print (include "otlp-symbolizer.name" .root) .suffix -}}
{{- $values := .root.Values -}}
serviceAccountName: {{ $values.serviceAccount.name | default $name }}
automountServiceAccountToken: false
enableServiceLinks: false
securityContext: {{ toJson $values.podSecurityContext }}
{{- range $key, $value := pick $values "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
{{- if $value }}
{{ $key }}: {{ toJson $value }}
{{- end }}
{{- end }}
volumes:
  - name: config
    configMap: {name: {{ $name }}}
  - name: cache
    emptyDir: {sizeLimit: {{ quote $values.cacheSizeLimit }}}
  - name: scratch
    emptyDir: {}
  {{- with $values.registrySecret }}
  - name: registry # a renewed Secret is used without a restart
    secret:
      secretName: {{ quote . }}
      items: [{key: .dockerconfigjson, path: config.json}]
  {{- end }}
  {{- range $values.extraVolumes }}
  - {{ toJson . }}
  {{- end }}
containers:
  - name: otlp-symbolizer
    image: "{{ $values.image.repository }}:{{ kindIs "string" $values.image.tag | ternary $values.image.tag (int64 $values.image.tag) | default .root.Chart.AppVersion }}"
    imagePullPolicy: {{ $values.image.pullPolicy }}
    securityContext: {{ toJson $values.securityContext }}
    env:
      - {name: XDG_CACHE_HOME, value: /var/cache}
      {{- if $values.registrySecret }}
      - {name: DOCKER_CONFIG, value: /etc/registry}
      {{- end }}
      {{- range $values.env }}
      - {{ toJson . }}
      {{- end }}
    {{- with $values.envFrom }}
    envFrom: {{ toJson . }}
    {{- end }}
    volumeMounts:
      - {name: config, mountPath: /etc/otlp-symbolizer, readOnly: true}
      - {name: cache, mountPath: /var/cache/otlp-symbolizer}
      - {name: scratch, mountPath: /tmp}
      {{- if $values.registrySecret }}
      - {name: registry, mountPath: /etc/registry, readOnly: true}
      {{- end }}
      {{- range $values.extraVolumeMounts }}
      - {{ toJson . }}
      {{- end }}
{{- end -}}
