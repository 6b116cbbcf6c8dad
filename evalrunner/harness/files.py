"""The scorecard of log files, as a whole and in groups."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from evalrunner.harness.events import read_files
from evalrunner.harness.scorecard import Scorecard, limits, score
from evalrunner.harness.slices import events_since, groups
from evalrunner.harness.weights import DEFAULT_WEIGHTS, read_weights
from evalrunner.records import Json


@dataclass(frozen=True)
class ScoredFiles:
    paths: Sequence[Path]
    since: datetime | None
    weights_file: Path | None
    whole: Scorecard
    by: str | None
    groups: dict[str, Scorecard]

    def to_json(self) -> Json:
        return self.whole.to_json() | {
            "by": self.by,
            "groups": {name: card.to_json() for name, card in self.groups.items()},
            "files": list(map(str, self.paths)),
            "since": self.since and self.since.isoformat(),
            "weights_file": self.weights_file and str(self.weights_file),
            "limits": limits(self.whole.weights),
        }


def score_files(
    paths: Sequence[Path], *, by: str | None = None, since: datetime | None = None, weights_file: Path | None = None
) -> ScoredFiles:
    weights = read_weights(weights_file) if weights_file else DEFAULT_WEIGHTS
    log = read_files(paths)
    events = events_since(log, since) if since else log.events
    cards = {name: score(log, part, weights) for name, part in groups(events, by).items()} if by else {}
    return ScoredFiles(paths, since, weights_file, score(log, events, weights), by, cards)
