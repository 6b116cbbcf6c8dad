"""From stored rows to a summary, a comparison, diagnostics and a grader's calibration."""

from evalrunner.analysis.baseline import check_baseline
from evalrunner.analysis.comparison import compare
from evalrunner.analysis.diagnostics import audit, diagnose
from evalrunner.analysis.noise import noise_advice
from evalrunner.analysis.sides import CaseResult, Side, open_side
from evalrunner.analysis.summary import summarise
from evalrunner.analysis.versions import case_changes

__all__ = [
    "CaseResult",
    "Side",
    "audit",
    "case_changes",
    "check_baseline",
    "compare",
    "diagnose",
    "noise_advice",
    "open_side",
    "summarise",
]
