{{- if .Values.topics.create }}
{{- /* A hook runs before the release's own objects exist, so it brings its ConfigMap and ServiceAccount. */}}
{{- $metadata := include "otlp-symbolizer.metadata" (dict "root" . "suffix" "-topics") }}
{{- $hook := dict "helm.sh/hook" "pre-install,pre-upgrade" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
apiVersion: v1
kind: ConfigMap
metadata: {{- $metadata | nindent 2 }}
  annotations: {{ toJson $hook }}
data:
  config.yaml: | {{- include "otlp-symbolizer.config" . | nindent 4 }}
{{- if not .Values.serviceAccount.name }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- $metadata | nindent 2 }}
  annotations: {{ merge (dict) $hook .Values.serviceAccount.annotations | toJson }}
automountServiceAccountToken: false
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata: {{- $metadata | nindent 2 }}
  annotations: {{ merge (dict "helm.sh/hook-weight" "1") $hook | toJson }}
spec:
  backoffLimit: 3
  template:
    metadata:
      labels: {{ merge (dict "app.kubernetes.io/name" "otlp-symbolizer-topics") .Values.podLabels | toJson }}
    spec:
      restartPolicy: Never
      {{- include "otlp-symbolizer.pod" (dict "root" . "suffix" "-topics") | nindent 6 }}
          args: [topics, --config, /etc/otlp-symbolizer/config.yaml, --create{{ with .Values.topics.partitions }}, --partitions, "{{ . }}"{{ end }}]
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 512Mi}
{{- end }}
