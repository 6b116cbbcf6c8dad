"""Pages, Markdown, JUnit, CSV and terminal tables, from stored files only."""

from evalrunner.report.comparison import write_comparison
from evalrunner.report.index import write_index
from evalrunner.report.pull_request import comparison_markdown
from evalrunner.report.run import write_run_report
from evalrunner.report.terminal import print_comparison, print_diagnostics, print_line, print_summary, print_table

__all__ = [
    "comparison_markdown",
    "print_comparison",
    "print_diagnostics",
    "print_line",
    "print_summary",
    "print_table",
    "write_comparison",
    "write_index",
    "write_run_report",
]
