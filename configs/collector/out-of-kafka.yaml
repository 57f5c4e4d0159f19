# The Collector after the stage: Kafka -> backend. For Pyroscope, use ../pyroscope.yaml in its place.
# WARNING: Parca refuses what this sends, or shows wrong names for it. For Parca, use ../parca.yaml in its place.
#   otelcol-contrib --feature-gates=service.profilesSupport --config out-of-kafka.yaml

receivers:
  kafka:
    brokers: ${env:KAFKA_BROKERS:-127.0.0.1:9092}
    group_id: otel-collector-profiles
    initial_offset: earliest
    profiles:
      topics: [otlp_profiles_symbolized]
    max_fetch_size: 16777216
    max_partition_fetch_size: 16777216
    message_marking:
      after: true # commit a record only once the backend has it
      # A refused record stops its partition until a restart. With true it is dropped, and so is every record while
      # the credentials are wrong. To set refused records aside instead, let the stage send to the backend.
      on_permanent_error: false

extensions:
  headers_setter: # passes the tenant on, from the record's header
    headers:
      - {action: upsert, key: X-Scope-OrgID, from_context: X-Scope-OrgID} # add default_value for those without one

exporters:
  otlp_grpc:
    endpoint: ${env:BACKEND_ENDPOINT:-127.0.0.1:24317}
    tls:
      insecure: true
    auth:
      authenticator: headers_setter
    timeout: 30s
    sending_queue:
      enabled: false # Kafka is the queue
    retry_on_failure:
      max_elapsed_time: 0s # never give up

service:
  extensions: [headers_setter]
  pipelines:
    profiles:
      receivers: [kafka]
      exporters: [otlp_grpc]
