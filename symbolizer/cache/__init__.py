"""The directory of finished indexes, which processes may share."""

from symbolizer.cache.disk import DiskCache, Shelf, default_directory, key_of, mark_used

__all__ = ["DiskCache", "Shelf", "default_directory", "key_of", "mark_used"]
