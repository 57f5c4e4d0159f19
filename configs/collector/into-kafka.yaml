# The Collector before the stage: profilers -> Kafka.
#   otelcol-contrib --feature-gates=service.profilesSupport --config into-kafka.yaml

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:LISTEN_ENDPOINT:-127.0.0.1:4317}
        max_recv_msg_size_mib: 16 # a busy host's batch reaches several MB, and the default is 4 MiB
        include_metadata: true

exporters:
  kafka:
    brokers: ${env:KAFKA_BROKERS:-127.0.0.1:9092}
    profiles:
      topic: otlp_profiles # `otlp-symbolizer topics --create` makes it
    include_metadata_keys: [X-Scope-OrgID] # the tenant becomes a Kafka header
    producer:
      max_message_bytes: 16777216 # the default of 1,000,000 drops a busy host's batches
      compression: zstd
      required_acks: -1 # the default, 1, loses records when a leader fails
      allow_auto_topic_creation: false # such a topic would refuse batches over 1 MB
    timeout: 30s
    sending_queue:
      enabled: false # a restart would empty it, so the sender is answered only once Kafka has the batch
    retry_on_failure:
      initial_interval: 1s
      max_interval: 5s
      max_elapsed_time: 15s # then the sender is told to try again

service:
  pipelines:
    profiles:
      receivers: [otlp]
      exporters: [kafka]
