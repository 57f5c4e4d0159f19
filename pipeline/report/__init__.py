"""Why is this frame unnamed? The answer for each executable, as data, a table and a page."""

from pipeline.report.executable import ExecutableReport, merge_reports
from pipeline.report.table import print_report

__all__ = ["ExecutableReport", "merge_reports", "print_report"]
