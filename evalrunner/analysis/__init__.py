"""From stored rows to a summary, gates, diagnostics, a comparison and a grader's calibration. Start at results.py."""

from evalrunner.analysis.gates import check_baseline

__all__ = ["check_baseline"]
