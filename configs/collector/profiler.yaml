# For the Collector's eBPF profiler distribution, on each host. It sends to into-kafka.yaml or into-symbolizer.yaml.
#   otelcol-ebpf-profiler --feature-gates=service.profilesSupport --config profiler.yaml

receivers:
  profiling:

exporters:
  otlp_grpc:
    endpoint: ${env:COLLECTOR_ENDPOINT:-127.0.0.1:4317}
    tls:
      insecure: true

service:
  pipelines:
    profiles:
      receivers: [profiling]
      exporters: [otlp_grpc]
