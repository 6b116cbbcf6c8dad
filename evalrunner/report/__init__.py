"""Pages, Markdown, JUnit, CSV and terminal tables, from stored files only."""

from evalrunner.report.index import write_index
from evalrunner.report.run import write_run_report
from evalrunner.report.terminal import print_diagnostics, print_line, print_summary, print_table

__all__ = [
    "print_diagnostics",
    "print_line",
    "print_summary",
    "print_table",
    "write_index",
    "write_run_report",
]
