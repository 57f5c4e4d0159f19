"""Other spellings of a batch (OTLP/JSON, pprof), and the merged outputs that people look at."""
