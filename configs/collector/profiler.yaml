# For the Collector's eBPF profiler distribution, on each host. It sends to into-kafka.yaml or into-symbolizer.yaml.
#   otelcol-ebpf-profiler --feature-gates=service.profilesSupport --config profiler.yaml

receivers:
  profiling:

exporters:
  otlp_grpc:
    endpoint: ${env:COLLECTOR_ENDPOINT:-127.0.0.1:4317}
    tls:
      insecure: true
    timeout: 2m # the answer comes once the batch is safe; after the default of 5s it would be sent twice
    retry_on_failure:
      max_elapsed_time: 0s # never give up

service:
  pipelines:
    profiles:
      receivers: [profiling]
      exporters: [otlp_grpc]
