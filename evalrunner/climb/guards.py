"""Patches that are rejected before any trial."""

from dataclasses import dataclass
from pathlib import PurePosixPath

from evalrunner.climb.pastes import CaseTexts
from evalrunner.climb.records import Files
from evalrunner.climb.targets import Targets


@dataclass(frozen=True)
class Guards:
    targets: Targets
    train: CaseTexts
    size: float | None = None  # the guardrail
    case_file_names: frozenset[str] = frozenset()

    def objection(self, changes: Files) -> str | None:
        """`changes` are all since the baseline, so a paste cannot come in a few words at a time."""
        if outside := [name for name in changes if not self.targets.allows(name)]:
            return f"it touches {outside[0]}, which is outside the targets"
        files = self.targets.laid_over(changes)
        if nested := [name for name in changes if any(str(up) in files for up in PurePosixPath(name).parents)]:
            return f"it puts {nested[0]} inside a file"
        if deleted := [name for name, text in changes.items() if text is None and name in self.targets.named]:
            return f"it deletes {deleted[0]}, which the app needs"
        size, limit = sum(map(len, files.values())), self.targets.size_limit(self.size)
        if limit is not None and size > limit:
            return f"it outgrows the size guardrail: {size:,} characters, of {limit:,} allowed"
        old, new = "\n".join(self.targets.files.values()), "\n".join(files.values())
        if paste := self.train.paste(new, old):
            return f"it pastes {paste}; state the general rule instead"
        if named := [name for name in sorted(self.case_file_names) if name in new and name not in old]:
            return f"it points the app at {named[0]}, which holds the answers"
        return None
