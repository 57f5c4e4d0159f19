apiVersion: v2
name: otlp-symbolizer
description: Names the native frames of OpenTelemetry profiles on their way to a backend.
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.27.0-0"
