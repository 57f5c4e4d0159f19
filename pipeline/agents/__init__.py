"""Symbol files that profiling agents send to a running stage."""
