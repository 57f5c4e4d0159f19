# The Collector before a stage that runs without Kafka, as ../otlp.yaml does.
#   otelcol-contrib --feature-gates=service.profilesSupport --config into-symbolizer.yaml

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:LISTEN_ENDPOINT:-127.0.0.1:4317}
        max_recv_msg_size_mib: 16 # a busy host's batch reaches several MB, and the default is 4 MiB

exporters:
  otlp_grpc:
    endpoint: ${env:SYMBOLIZER_ENDPOINT:-127.0.0.1:14317}
    tls:
      insecure: true
    compression: zstd
    timeout: 75s # a request may wait 30s for a new executable, and the default is 5s
    retry_on_failure:
      max_elapsed_time: 0s # never give up

service:
  pipelines:
    profiles:
      receivers: [otlp]
      exporters: [otlp_grpc]
