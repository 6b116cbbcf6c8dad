"""What a diagnostic reports."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from evalrunner.records import Json

Severity = Literal["error", "warning", "note"]  # worst first


@dataclass(frozen=True)
class Finding:
    """A reason to doubt a score. It never changes one."""

    code: str
    severity: Severity
    message: str  # with the evidence
    advice: str
    cases: Sequence[str] = ()
    variant: str | None = None


def listed(findings: Iterable[Finding]) -> list[Json]:
    ordered = sorted(findings, key=lambda finding: get_args(Severity).index(finding.severity))
    return [vars(finding) | {"cases": list(dict.fromkeys(finding.cases))} for finding in ordered]
