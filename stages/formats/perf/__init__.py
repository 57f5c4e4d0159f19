"""Reads the `perf.data` of Linux's perf, as tools/perf/Documentation/perf.data-file-format.txt describes it."""
