# yaml-language-server: $schema=config.schema.json
#
# Kafka -> otlp-symbolizer -> Parca. Put no Collector between the last two: it would index the resource attributes
# again, and Parca reads them only inline, as this exporter writes them.

receivers:
  kafka:
    brokers: ${env:KAFKA_BROKERS:-127.0.0.1:9092}
    profiles:
      topics: [otlp_profiles]

symbolizer:
  sources:
    - directory:
        path: ${env:SYMBOLS_DIRECTORY:-./symbols}

defer: # batches wait here for late symbols, for 5 minutes at most: see docs/kafka.md
  kafka:
    topic: otlp_profiles_deferred

exporters:
  otlp_grpc: # Parca takes neither OTLP/HTTP nor zstd
    endpoint: ${env:PARCA_ENDPOINT:-127.0.0.1:7070}
    compatibility: parca # also fills in the period types that Parca requires
    tls:
      insecure: true # plain text; remove it for TLS

# Batches that Parca refuses are kept here, with its message.
dead_letter:
  kafka:
    topic: otlp_profiles_dead_letter

telemetry:
  endpoint: ${env:TELEMETRY_ENDPOINT:-127.0.0.1:8888}
