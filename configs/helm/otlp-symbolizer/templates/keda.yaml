{{- if .Values.keda.enabled }}
{{- $config := include "otlp-symbolizer.config" . | fromYaml }}
{{- $kafka := $config.receivers.kafka | required "keda.enabled scales on the lag of a Kafka input: set kafka.brokers" }}
{{- if and (or (hasKey $kafka "tls") $kafka.auth) (not .Values.keda.authenticationRef) }}
{{- fail "KEDA needs credentials of its own for Kafka's TLS or SASL: set keda.authenticationRef" }}
{{- end }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {{- include "otlp-symbolizer.metadata" (dict "root" .) | nindent 2 }}
spec:
  scaleTargetRef:
    name: {{ include "otlp-symbolizer.name" . }}
  minReplicaCount: {{ .Values.keda.minReplicas }}
  maxReplicaCount: {{ .Values.keda.maxReplicas }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown:
          stabilizationWindowSeconds: 900 # each change costs a rebalance and a cache
  triggers:
    {{- /* Without a topic, records that wait in the deferred topic would count as lag. */}}
    {{- range $topic := dig "profiles" "topics" "otlp_profiles" $kafka | join "," | splitList "," }}
    - type: kafka
      metadata:
        bootstrapServers: {{ join "," $kafka.brokers | quote }}
        consumerGroup: {{ $kafka.group_id | default "otlp-symbolizer" | quote }}
        topic: {{ trim $topic | quote }}
        offsetResetPolicy: earliest
        lagThreshold: {{ int $.Values.keda.lagThreshold | quote }}
        excludePersistentLag: "true" # more replicas do not help a partition that is waiting on its output
      {{- with $.Values.keda.authenticationRef }}
      authenticationRef: {name: {{ quote . }}}
      {{- end }}
    {{- end }}
{{- end }}
