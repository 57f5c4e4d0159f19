# Lets the Collector of collector-images.yaml see which image each container runs. Set the last line to its service account, then:
#   kubectl apply --filename configs/helm/collector-rights.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: otlp-symbolizer-collector
rules:
  - {apiGroups: [""], resources: [pods, namespaces], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: otlp-symbolizer-collector
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: otlp-symbolizer-collector}
subjects:
  - {kind: ServiceAccount, name: otel-collector, namespace: observability}
