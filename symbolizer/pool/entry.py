from symbolizer.pool.status import ExecutableStatus as ExecutableStatus
