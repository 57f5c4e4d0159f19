"""The commands other than `run`, and how they print."""
