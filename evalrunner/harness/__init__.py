"""From an agent harness's event log to a scorecard.

`import evalrunner` comes through here for `log_event`, so the reducer is imported only when it is asked for.
"""

from typing import TYPE_CHECKING

from evalrunner.harness.log import DEFAULT_LOG, log_event
from evalrunner.records import Json

if TYPE_CHECKING:
    from evalrunner.store import StoredRun

__all__ = ["DEFAULT_LOG", "log_event", "score_run"]


def score_run(run: "StoredRun") -> Json:
    """Each variant's scorecard by id under `variants`, and `stability` between them, which is null for one variant."""
    from evalrunner.harness.scorecard import score_variants, stability_json

    cards, stability = score_variants(run)
    return {"variants": {name: card.to_json() for name, card in cards.items()}, "stability": stability_json(stability)}
