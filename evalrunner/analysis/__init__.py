"""From stored rows to a summary, a comparison, diagnostics and a grader's calibration."""

from evalrunner.analysis.baseline import check_baseline
from evalrunner.analysis.calibration import calibrate
from evalrunner.analysis.comparison import compare
from evalrunner.analysis.diagnostics import audit, diagnose
from evalrunner.analysis.labels import Label, labels_from_column, labels_from_file
from evalrunner.analysis.noise import noise_advice
from evalrunner.analysis.sides import CaseResult, Side, open_side, sides_of
from evalrunner.analysis.summary import summarise
from evalrunner.analysis.versions import case_changes, differ_only_in_columns_read

__all__ = [
    "CaseResult",
    "Label",
    "Side",
    "audit",
    "calibrate",
    "case_changes",
    "check_baseline",
    "compare",
    "diagnose",
    "differ_only_in_columns_read",
    "labels_from_column",
    "labels_from_file",
    "noise_advice",
    "open_side",
    "sides_of",
    "summarise",
]
