"""From an executable's ids to a leased index: searching the sources, building once, and counting who uses it."""

from symbolizer.pool.pool import Lease, Pool
from symbolizer.pool.status import ExecutableStatus, PoolStatistics

__all__ = ["ExecutableStatus", "Lease", "Pool", "PoolStatistics"]
