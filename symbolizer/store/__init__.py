"""The object store that holds uploaded files and shared indexes: its keys, its records and its client."""
