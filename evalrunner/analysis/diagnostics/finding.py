from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from evalrunner.records import Json

_WORST_FIRST = ("error", "warning", "note")


@dataclass(frozen=True)
class Finding:
    """A reason to doubt a score. It never changes one."""

    code: str
    severity: Literal["error", "warning", "note"]
    message: str  # with the evidence
    advice: str
    cases: Sequence[str] = ()
    variant: str | None = None


def listed(findings: Iterable[Finding]) -> list[Json]:
    ordered = sorted(findings, key=lambda finding: _WORST_FIRST.index(finding.severity))
    return [vars(finding) | {"cases": list(dict.fromkeys(finding.cases))} for finding in ordered]
