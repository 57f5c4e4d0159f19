# yaml-language-server: $schema=config.schema.json
#
# Kafka -> otlp-symbolizer -> Pyroscope. Before Pyroscope 2.3.3, put no Collector between the last two: it would index
# the resource attributes again, and those versions read them only inline, as this exporter writes them.

receivers:
  kafka:
    brokers: ${env:KAFKA_BROKERS:-127.0.0.1:9092}
    profiles:
      topics: [otlp_profiles]

symbolizer:
  sources:
    - directory:
        path: ${env:SYMBOLS_DIRECTORY:-./symbols}
  # Pyroscope hides frames that have no name, and this shows them as [libfoo.so].
  # Turn it off if Pyroscope's own symbolizer is on, which skips every frame that has a name.
  placeholders: true

# Batches wait here for late symbols: see docs/kafka.md. Keep max_delay well below Pyroscope's limit on age, an hour.
defer:
  kafka:
    topic: otlp_profiles_deferred
  max_delay: 5m

exporters:
  otlp_http:
    endpoint: ${env:PYROSCOPE_URL:-http://127.0.0.1:4040}
    include_metadata_keys: [X-Scope-OrgID] # a record's tenant, from its Kafka header
    # headers: {X-Scope-OrgID: platform} # the tenant of records that name none
    # By default Pyroscope allows a tenant 4 MB a second in bursts of 2 MB, counted after a conversion that grows a
    # profile 1.7 times. It keeps part of a request that it throttles, so a retry can count samples twice.
    max_request_bytes: 1MB
    max_bytes_per_second: 2MB # for each replica: divide it by their number

# The batches of a tenant that Pyroscope throttles wait here, so that other tenants go on.
overflow:
  kafka:
    topic: otlp_profiles_overflow

# Pyroscope refuses profiles that are older than an hour. They are kept here, with its message.
# It keeps part of a request that it refuses, so publishing a dead letter can count samples twice.
dead_letter:
  kafka:
    topic: otlp_profiles_dead_letter

telemetry:
  endpoint: ${env:TELEMETRY_ENDPOINT:-127.0.0.1:8888}
