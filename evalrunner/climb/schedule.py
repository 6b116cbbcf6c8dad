"""What the loop does next: triage, a patch, a setting, or nothing more."""

from itertools import takewhile

from evalrunner.climb.measures import TIE, case_score, failures, score
from evalrunner.climb.records import Candidate, History, Results, Rules
from evalrunner.climb.setting_search import next_setting
from evalrunner.stats import score_interval

STALL = 3  # patches in a row that were not kept
LAST_ROUNDS = 3  # kept for cheaper settings, should patches go on being kept


def triage_is_due(rules: Rules, history: History, incumbent: Candidate, train: Results) -> bool:
    """After a stall, or early when even fixing every failure would stay within the noise. Once an incumbent."""
    done = history.triages and history.triages[-1].after_round >= incumbent.round
    if not rules.has_proposer or done or not failures(train):
        return False
    if sum(entry.kind == "patch" for entry in history.rounds[incumbent.round :]) >= STALL:
        return True
    if history.triages or len(history.rounds) >= rules.rounds or next_setting(rules, history, incumbent):
        return False
    interval = score_interval([case_score(trials) for trials in train.values()])
    return 1 - interval.mean < (interval.high - interval.low) / 2


def why_no_patch(rules: Rules, history: History, train: Results, test: Results) -> str | None:
    """None while it is worth asking the proposer."""
    if not rules.has_proposer:
        return "every setting worth trying was tried"
    latest = [entry for entry in reversed(history.rounds) if entry.kind == "patch"]
    if len(list(takewhile(lambda entry: entry.rejection in ("repeat", "no_proposal"), latest))) >= 2:
        return "the proposer had nothing new twice running"
    if len(list(takewhile(lambda entry: entry.rejection == "proposer_failed", latest))) >= STALL:
        return f"the proposer failed {STALL} times running"
    if rules.objective != "score":
        return None
    if not failures(train):
        return "no train case fails any more"
    if history.set_aside.issuperset(failures(train)):
        return "the triage found no real failure left on train"
    return "test is at 100%, so no patch could raise it" if score(test) > 1 - TIE else None


def setting_is_due(rules: Rules, history: History) -> bool:
    """Settings go first, but wait while patches are being kept, so that they are tried on the best of them."""
    last = history.rounds[-1] if history.rounds else None
    just_kept_a_patch = last is not None and last.kind == "patch" and last.decision == "kept"
    return not just_kept_a_patch or rules.rounds - len(history.rounds) <= LAST_ROUNDS
