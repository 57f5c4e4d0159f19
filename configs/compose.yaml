# The whole path on one Linux machine: eBPF profiler -> Collector -> Kafka -> otlp-symbolizer -> Pyroscope.
#
#   SYMBOLS=/path/to/your/binaries docker compose --file configs/compose.yaml up --build
#
# Flame graphs are at http://127.0.0.1:4040, and what stays unnamed at http://127.0.0.1:8888/executables.
# Profiles of a new program without symbols are deferred for 5 minutes, so the first flame graphs can take that long.

name: otlp-symbolizer

services:
  profiler:
    image: otel/opentelemetry-collector-ebpf-profiler:0.165.0
    command: [--feature-gates=service.profilesSupport, --config=/etc/collector.yaml]
    environment:
      COLLECTOR_ENDPOINT: collector:4317
    # It profiles every process of the host.
    privileged: true
    pid: host
    user: root
    volumes:
      - ./collector/profiler.yaml:/etc/collector.yaml:ro
      - /sys/kernel/debug:/sys/kernel/debug:ro
      - /sys/kernel/tracing:/sys/kernel/tracing:ro
    depends_on: [collector]

  collector:
    image: otel/opentelemetry-collector-contrib:0.165.0
    command: [--feature-gates=service.profilesSupport, --config=/etc/collector.yaml]
    environment:
      LISTEN_ENDPOINT: 0.0.0.0:4317
      KAFKA_BROKERS: kafka:9092
    volumes:
      - ./collector/into-kafka.yaml:/etc/collector.yaml:ro
    depends_on:
      topics: {condition: service_completed_successfully}

  kafka:
    image: apache/kafka:4.4.0
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "localhost:9092", --list]
      interval: 10s
      timeout: 20s
      retries: 12

  topics:
    build: ..
    command: [topics, --config, /etc/otlp-symbolizer/config.yaml, --create, --partitions, "3"]
    environment:
      KAFKA_BROKERS: kafka:9092
    volumes:
      - ./pyroscope.yaml:/etc/otlp-symbolizer/config.yaml:ro
    depends_on:
      kafka: {condition: service_healthy}

  symbolizer:
    build: ..
    environment:
      KAFKA_BROKERS: kafka:9092
      PYROSCOPE_URL: http://pyroscope:4040
      SYMBOLS_DIRECTORY: /symbols
      TELEMETRY_ENDPOINT: 0.0.0.0:8888
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    mem_limit: 3g # an index build can take over 1 GB
    stop_grace_period: 30s
    restart: unless-stopped
    ports: ["127.0.0.1:8888:8888"]
    volumes:
      - ./pyroscope.yaml:/etc/otlp-symbolizer/config.yaml:ro
      - ${SYMBOLS:-/usr/bin}:/symbols:ro
      - cache:/var/cache/otlp-symbolizer
    depends_on:
      topics: {condition: service_completed_successfully}
      pyroscope: {condition: service_started}

  pyroscope:
    image: grafana/pyroscope:latest
    ports: ["127.0.0.1:4040:4040"]

volumes:
  cache:
