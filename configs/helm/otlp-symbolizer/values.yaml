# Set exporter.endpoint, kafka.brokers or both. docs/deployment.md has examples.

image:
  repository: otlp-symbolizer # build it from the Dockerfile, and push it to your registry
  tag: "" # by default, the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

exporter:
  endpoint: "" # the backend: a URL for OTLP/HTTP, or host:port for OTLP/gRPC
  insecure: false # gRPC without TLS

# With brokers, the stage reads the topic otlp_profiles, and without them it serves OTLP on ports 4317 and 4318.
kafka:
  brokers: []
  # tls: {} # these two are as in the stage's configuration, and apply to every topic
  # auth: {sasl: {mechanism: SCRAM-SHA-512, username: symbolizer, password: "${env:KAFKA_PASSWORD}"}}

topics:
  create: false # run `otlp-symbolizer topics --create` before each install and upgrade, and stop if it fails
  partitions: 0 # of new topics; with 0, the input's number or else 12

# Symbol sources, in the order in which they are asked.
store:
  url: "" # such as s3://symbols/prod. The stage also writes indexes there, and files from images
registries: [] # the only registries that images are pulled from
registrySecret: "" # the name of an image pull Secret for them
extraSources: [] # such as [debuginfod: {urls: [https://debuginfod.example.com]}]

# Merged over the stage's configuration. A list replaces the chart's, and null removes one of its sections, such as defer.
# It becomes a ConfigMap, so write a secret as ${env:NAME}, and supply that through env or envFrom.
config: {}

env: []
envFrom: [] # such as [secretRef: {name: symbolizer-credentials}]
extraVolumes: [] # such as a Secret with certificates
extraVolumeMounts: []

replicas: 2 # unless KEDA sets them
resources:
  requests: {cpu: 500m, memory: 1Gi, ephemeral-storage: 20Gi}
  limits: {memory: 3Gi} # it bounds the index builds
cacheSizeLimit: 28Gi # symbolizer.cache.max_bytes, the image source's max_disk_bytes, and room for builds
terminationGracePeriodSeconds: 30 # keep it above limits.drain_timeout

serviceAccount:
  name: "" # an existing one, in place of the chart's
  annotations: {} # the cloud identity that may use the store

podAnnotations:
  prometheus.io/scrape: "true"
  prometheus.io/port: "8888"
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}

keda: # scales on the input's lag, up to its number of partitions
  enabled: false
  minReplicas: 2
  maxReplicas: 12
  lagThreshold: 2000 # records for each replica
  authenticationRef: "" # your TriggerAuthentication, where Kafka wants TLS or SASL

podMonitor: # for the Prometheus Operator
  enabled: false
  labels: {}

alerts: # a PrometheusRule
  enabled: false
  labels: {}

dashboard: # a ConfigMap for Grafana's sidecar
  enabled: false
  labels: {grafana_dashboard: "1"}
