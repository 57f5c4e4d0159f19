# Makes each profile name its image, which the stage's `image` source needs. Add it to the Collector before the stage:
#   otelcol-contrib --feature-gates=service.profilesSupport --config into-kafka.yaml --config collector-images.yaml
# The Collector's service account needs the rights in collector-rights.yaml.

processors:
  k8s_attributes:
    wait_for_metadata: true # or the first profiles after a restart would name no image
    wait_for_metadata_timeout: 5m # then the Collector exits; a large cluster takes longer than the default of 10s
    pod_association:
      - sources: [{from: resource_attribute, name: container.id}]
    extract:
      metadata:
        - container.id
        - container.image.repo_digests
        - container.image.name # with the tag, for containers whose digest is unknown
        - container.image.tags
        - k8s.namespace.name # the stage's /services page groups by these two
        - service.name

service:
  pipelines:
    profiles:
      processors: [k8s_attributes]
