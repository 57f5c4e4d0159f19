# yaml-language-server: $schema=config.schema.json
#
# Kafka -> otlp-symbolizer -> Kafka, between collector/into-kafka.yaml and collector/out-of-kafka.yaml.
# `otlp-symbolizer topics --config kafka.yaml --create` makes its topics.
# docs/configuration.md lists every key. Relative paths start at the working directory.

receivers:
  kafka:
    # A list, or one string with commas. The default applies only while the variable is unset.
    brokers: ${env:KAFKA_BROKERS:-127.0.0.1:9092}
    group_id: otlp-symbolizer # replicas in one group share the partitions
    initial_offset: earliest # where a new group starts; the Collector's default is latest
    profiles:
      topics: [otlp_profiles]

symbolizer:
  sources: # asked in order
    - directory:
        path: ${env:SYMBOLS_DIRECTORY:-./symbols} # any layout: files are known by their content
    # - store: {url: s3://symbols/prod} # filled by `otlp-symbolizer upload`
    # - debuginfod: {urls: [https://debuginfod.example.com]} # it learns the build ids that you run
  cache:
    max_bytes: 10GiB # in $XDG_CACHE_HOME or ~/.cache, unless `directory` is set

# Samples whose symbols have not come yet wait in this topic, and hold up no others. The costs are delay and order:
# see docs/kafka.md.
defer:
  kafka:
    topic: otlp_profiles_deferred
  max_delay: 5m # after this, the batch leaves with whatever names there are

exporters:
  kafka:
    brokers: ${env:KAFKA_BROKERS:-127.0.0.1:9092}
    profiles:
      topic: otlp_profiles_symbolized
    producer:
      compression: zstd
      max_message_bytes: 16MiB # after compression; a lower limit of the topic's applies, and larger batches are split

# Without this section, a record that cannot be read goes to the output unchanged.
dead_letter:
  kafka:
    topic: otlp_profiles_dead_letter # on the exporter's brokers

telemetry:
  endpoint: ${env:TELEMETRY_ENDPOINT:-127.0.0.1:8888} # metrics, probes and pages: / lists them
