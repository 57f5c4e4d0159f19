# Values for OpenTelemetry's own chart, which then profiles every node and sends to the otlp-symbolizer chart:
#   helm install profiler open-telemetry/opentelemetry-collector --values opentelemetry-collector-values.yaml
# Install both in one namespace, or change the endpoint below.

mode: daemonset
image:
  repository: otel/opentelemetry-collector-ebpf-profiler
  tag: 0.165.0
command:
  name: otelcol-ebpf-profiler
  extraArgs: [--feature-gates=+service.profilesSupport]

presets:
  profiling: {enabled: true}
  # The kubernetesAttributes preset gives no digest, so the processor below stands in for it. You may keep both.

clusterRole:
  create: true
  rules:
    - {apiGroups: [""], resources: [pods, namespaces], verbs: [get, list, watch]}

extraEnvs:
  - name: PROFILED_NODE
    valueFrom: {fieldRef: {fieldPath: spec.nodeName}}

startupProbe: # the Collector is not healthy until it has seen the node's pods
  httpGet: {port: 13133, path: /}
  periodSeconds: 5
  failureThreshold: 60

alternateConfig: # the chart's usual configuration has receivers that this image lacks
  extensions:
    health_check: {endpoint: "${env:MY_POD_IP}:13133"}
  processors:
    k8s_attributes/images: # as in collector-images.yaml, which explains it
      filter: {node_from_env_var: PROFILED_NODE}
      wait_for_metadata: true
      wait_for_metadata_timeout: 5m
      pod_association:
        - sources: [{from: resource_attribute, name: container.id}]
      extract:
        metadata:
          - container.id
          - container.image.repo_digests
          - container.image.name
          - container.image.tags
          - k8s.namespace.name
          - service.name
  exporters:
    otlp_grpc:
      endpoint: otlp-symbolizer:4317 # with Kafka, a Collector that runs ../collector/into-kafka.yaml
      tls: {insecure: true}
      timeout: 2m # the answer comes once the batch is safe; after the default of 5s it would be sent twice
      retry_on_failure: {max_elapsed_time: 0s} # never give up
  service:
    extensions: [health_check]
    pipelines:
      profiles:
        receivers: [profiling]
        processors: [k8s_attributes/images]
        exporters: [otlp_grpc]
