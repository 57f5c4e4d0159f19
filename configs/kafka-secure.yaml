# yaml-language-server: $schema=config.schema.json
#
# kafka.yaml for a cluster with TLS and SASL credentials. KAFKA_PASSWORD must be set.
# docs/security.md has the other mechanisms (OAuth, Confluent Cloud, Amazon MSK) and the ACLs to grant.

receivers:
  kafka:
    <<: &cluster # written once, and merged into both ends
      brokers: ${env:KAFKA_BROKERS:-kafka.example.com:9093}
      tls: # renewed files are picked up without a restart
        ca_file: /etc/kafka/tls/ca.crt # leave it out, as `tls: {}`, to trust the system's authorities
        # cert_file: /etc/kafka/tls/tls.crt # for mutual TLS
        # key_file: /etc/kafka/tls/tls.key
      auth:
        sasl:
          mechanism: SCRAM-SHA-512
          username: otlp-symbolizer
          password: ${env:KAFKA_PASSWORD}
    profiles:
      topics: [otlp_profiles]

symbolizer:
  sources:
    - store:
        url: s3://symbols/prod # with the cloud's usual credentials
        share_indexes: true # the fleet indexes each executable once

defer: # batches wait here for late symbols, for 5 minutes at most: see docs/kafka.md
  kafka:
    topic: otlp_profiles_deferred

exporters:
  kafka:
    <<: *cluster
    profiles:
      topic: otlp_profiles_symbolized

dead_letter:
  kafka: # with the exporter's brokers, credentials and compression
    topic: otlp_profiles_dead_letter

telemetry:
  logs:
    encoding: json
