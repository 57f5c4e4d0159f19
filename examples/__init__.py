"""The example capture, and the demo that runs it."""
