"""The `lookup` command: addresses in, frames out, as a stream."""
