"""The YAML configuration. Nothing here imports numpy or a network client, so `validate` starts quickly."""
