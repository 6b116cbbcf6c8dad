"""From stored rows to a summary, a comparison, diagnostics and a grader's calibration."""

from evalrunner.analysis.comparison import compare
from evalrunner.analysis.diagnostics import audit, diagnose
from evalrunner.analysis.gates import check_baseline
from evalrunner.analysis.labels import AnswerLabel, labels_from_column, labels_from_file
from evalrunner.analysis.results import CaseResult, VariantResults, noise_advice, open_variant, results_by_variant
from evalrunner.analysis.summary import summarise
from evalrunner.analysis.versions import case_changes, differ_only_in_columns_read

__all__ = [
    "AnswerLabel",
    "CaseResult",
    "VariantResults",
    "audit",
    "case_changes",
    "check_baseline",
    "compare",
    "diagnose",
    "differ_only_in_columns_read",
    "labels_from_column",
    "labels_from_file",
    "noise_advice",
    "open_variant",
    "results_by_variant",
    "summarise",
]
