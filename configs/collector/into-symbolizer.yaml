# The Collector before a stage that runs without Kafka, as ../otlp.yaml does.
#   otelcol-contrib --feature-gates=service.profilesSupport --config into-symbolizer.yaml

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:LISTEN_ENDPOINT:-127.0.0.1:4317}
        max_recv_msg_size_mib: 16 # a busy host's batch reaches several MB, and the default is 4 MiB
        include_metadata: true

extensions:
  headers_setter: # passes the tenant on
    headers:
      - {action: upsert, key: X-Scope-OrgID, from_context: X-Scope-OrgID}

exporters:
  otlp_grpc:
    endpoint: ${env:SYMBOLIZER_ENDPOINT:-127.0.0.1:14317}
    tls:
      insecure: true
    auth:
      authenticator: headers_setter
    compression: zstd
    timeout: 75s # a request may wait 30s for a new executable, and the default is 5s
    sending_queue:
      enabled: false # a restart would empty it, so the sender is answered only once the backend has the batch
    retry_on_failure:
      initial_interval: 1s
      max_interval: 5s
      max_elapsed_time: 15s # then the sender is told to try again

service:
  extensions: [headers_setter]
  pipelines:
    profiles:
      receivers: [otlp]
      exporters: [otlp_grpc]
