# yaml-language-server: $schema=config.schema.json
#
# Collector -> otlp-symbolizer -> backend, without Kafka. collector/into-symbolizer.yaml sends to it.
# A request is acknowledged only once the backend has it, so the sender's queue is the only buffer.

receivers:
  otlp:
    protocols: # not on 4317 and 4318, which a Collector on this machine would hold
      grpc:
        endpoint: ${env:GRPC_ENDPOINT:-127.0.0.1:14317} # 0.0.0.0:14317 to serve other machines
        # auth: {bearer_token_file: /etc/otlp-symbolizer/tokens}
        # tls:
        #   cert_file: /etc/otlp-symbolizer/tls.crt
        #   key_file: /etc/otlp-symbolizer/tls.key
        #   client_ca_file: /etc/otlp-symbolizer/ca.crt # require a client certificate
      http:
        endpoint: ${env:HTTP_ENDPOINT:-127.0.0.1:14318}

symbolizer:
  sources:
    - directory:
        path: ${env:SYMBOLS_DIRECTORY:-./symbols}
  max_wait: 30s # keep it below the sender's timeout

exporters:
  otlp_grpc: # or otlp_http, as in pyroscope.yaml
    endpoint: ${env:BACKEND_ENDPOINT:-127.0.0.1:7070}
    # compatibility: parca # lets Parca take off-CPU profiles too
    tls:
      insecure: true # plain text; remove it for TLS
    # A request's X-Scope-OrgID passes to the backend, unless headers set it or hold credentials.
    # headers: {Authorization: "Bearer ${env:BACKEND_TOKEN}"}

telemetry:
  endpoint: ${env:TELEMETRY_ENDPOINT:-127.0.0.1:8888}
