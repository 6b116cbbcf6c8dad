"""Which stored answers another limit on a reply's length would change.

An app's hash cannot say: an unset `max_tokens` hashes as 16,000, so that the runs of 0.1.0 still match, but the limit
that it stands for depends on the server, the effort and the budget.
"""

from pathlib import Path

from evalrunner.apps import options_of
from evalrunner.apps.model import ModelOptions
from evalrunner.config import Eval
from evalrunner.llm.models import default_max_tokens, sends_default_limit
from evalrunner.records import Transcript, Variant
from evalrunner.settings import Settings
from evalrunner.store import Manifest, open_run


def _limit_of(variant: Variant, settings: Settings) -> int | None:
    """None if we send none."""
    app = options_of(variant.app)
    if not isinstance(app, ModelOptions):
        return None
    if app.max_tokens or not sends_default_limit(app.endpoint, settings.limits.budget_usd):
        return app.max_tokens
    return default_max_tokens(variant.model or "", variant.effort, app.params)


class ReplyLimits:
    def __init__(self, stored: Manifest, evaluation: Eval) -> None:
        self._then = {variant.id: _limit_of(variant, stored.settings) for variant in stored.variants}
        self._now = {variant.id: _limit_of(variant, evaluation.settings) for variant in evaluation.variants}

    def would_change(self, answer: Transcript, stored_variant: str) -> bool:
        """Whether it was cut off at another limit than its variant has today, or is too long for today's."""
        limit = self._now.get(answer.variant)
        if limit == self._then.get(stored_variant):
            return False
        longest = max((step.usage.output_tokens for step in answer.steps if step.usage), default=0)
        return answer.stop_reason == "max_tokens" or (limit is not None and longest > limit)

    def would_change_any(self, folder: Path) -> bool:
        answers = open_run(folder).transcripts() if self._then != self._now else ()
        return any(self.would_change(answer, answer.variant) for answer in answers)
