# Prometheus alert rules. docs/operations.md says what to do about each.
# None depends on the name of the job that scrapes the stage.
groups:
  - name: otlp-symbolizer
    rules:
      - alert: OtlpSymbolizerDown
        expr: absent(otlp_symbolizer_ready)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica answers, so profiles are not being delivered.

      - alert: OtlpSymbolizerNotReady
        expr: otlp_symbolizer_ready == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is waiting for Kafka or the backend. /readyz says which."

      - alert: OtlpSymbolizerStuck
        expr: otlp_symbolizer_healthy == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} holds work and is not finishing it. /healthz says where."

      # A backlog that is shrinking needs nobody. The deferred and overflow topics are meant to hold records.
      - alert: OtlpSymbolizerFallingBehind
        expr: |
          sum by (job, topic) (otlp_symbolizer_consumer_lag_records) > 1000
          and deriv(sum by (job, topic) (otlp_symbolizer_consumer_lag_records)[10m:1m]) >= 0
          unless on (job, topic) otlp_symbolizer_waiting_topic_info
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The backlog on {{ $labels.topic }} is {{ $value | humanize }} records and is not shrinking."

      # Keep the threshold well above defer.max_delay, which is 5m by default.
      - alert: OtlpSymbolizerDeferredOverdue
        expr: otlp_symbolizer_oldest_waiting_seconds{topic="deferred"} > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A deferred record on {{ $labels.instance }} has waited {{ $value | humanizeDuration }}."

      # A throttled tenant is paused and resumed by turns.
      - alert: OtlpSymbolizerTenantPaused
        expr: max_over_time(otlp_symbolizer_paused_tenants[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The backend keeps throttling or refusing a tenant of {{ $labels.instance }}. /tenants says which."

      # Keep the threshold below your backend's limit on a profile's age. Pyroscope's is an hour.
      - alert: OtlpSymbolizerOverflowAging
        expr: otlp_symbolizer_oldest_waiting_seconds{topic="overflow"} > 1800
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "A paused tenant's records have waited {{ $value | humanizeDuration }}, and may get too old to accept."

      - alert: OtlpSymbolizerRecordsExpired
        expr: increase(otlp_symbolizer_offset_resets_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "Kafka deleted records before {{ $labels.instance }} read them."

      - alert: OtlpSymbolizerDeadLetters
        expr: increase(otlp_symbolizer_delivered_records_total{outcome="dead_letter"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} set records aside. Their symbolizer.error header says why."

      - alert: OtlpSymbolizerRecordsNotSymbolized
        expr: |
          increase(otlp_symbolizer_delivered_records_total{outcome=~"unnamed|unchanged"}[15m]) > 0
          or increase(otlp_symbolizer_unsupported_batches_total[15m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} passes records on without names: unreadable, too large or too old a revision."

      - alert: OtlpSymbolizerBackendRejects
        expr: increase(otlp_symbolizer_rejected_profiles_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The backend accepted requests from {{ $labels.instance }} but rejected profiles in them."

      - alert: OtlpSymbolizerSourceFailing
        expr: increase(otlp_symbolizer_source_requests_total{outcome="unavailable"}[10m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The symbol source {{ $labels.source }} keeps failing. /executables has its last answers."

      - alert: OtlpSymbolizerBuildsFailing
        expr: increase(otlp_symbolizer_index_builds_total{outcome="failed"}[10m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps failing to build indexes. Its cache disk may be full, or its memory short."

      # Symbols that nobody supplied are left to the next rule.
      - alert: OtlpSymbolizerFramesUnnamed
        expr: |
          sum by (job) (rate(otlp_symbolizer_frames_total{reason=~"source_unavailable|still_indexing|malformed|too_large|ambiguous_id|mapping_mismatch"}[10m]))
          / sum by (job) (rate(otlp_symbolizer_frames_total[10m])) > 0.1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of frames lack names that their symbols should give. See /executables."

      # Every host runs some programs that nobody has symbols for, so set the threshold above your fleet's usual share.
      - alert: OtlpSymbolizerUnnamedShareHigh
        expr: |
          sum by (job) (rate(otlp_symbolizer_frames_total{outcome="unnamed"}[10m]))
          / sum by (job) (rate(otlp_symbolizer_frames_total[10m])) > 0.25
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of frames leave without a name. See /services and /executables."
