"""The real lab: runs in the scratch copy, the proposer, the guards, the owner's approval and the ledger."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from evalrunner.climb.audit import Remark
from evalrunner.climb.folder import ClimbFolder
from evalrunner.climb.guards import Guards
from evalrunner.climb.ledger import Entry, marks, write_entry
from evalrunner.climb.measures import is_error
from evalrunner.climb.owner import Owner
from evalrunner.climb.pastes import Quotes
from evalrunner.climb.patches import between, file_diff
from evalrunner.climb.plan import Plan
from evalrunner.climb.proposers import Answer, Proposer, brief
from evalrunner.climb.proposers.briefing import Task
from evalrunner.climb.records import Candidate, History, Proposal, Results, Round, Slot, Split, Stop, Triage
from evalrunner.climb.runs import Runs
from evalrunner.climb.targets import is_code
from evalrunner.climb.verdict import jury_of, looks_of
from evalrunner.climb.wording import about_event
from evalrunner.errors import FatalError, InputError
from evalrunner.llm import price
from evalrunner.records import Trial, Usage
from evalrunner.report.text import clip
from evalrunner.store import open_run

LONGEST_RATIONALE = 4000


@dataclass
class RealLab:
    plan: Plan
    folder: ClimbFolder
    split: Split
    history: History
    runs: Runs
    proposer: Proposer | None
    owner: Owner
    audit: list[Remark] = field(default_factory=list)
    _reserve: float = 0.0

    def __post_init__(self) -> None:
        evaluation = self.plan.evaluation
        labels = [label for spec in evaluation.settings["graders"] for label in spec.get("labels", ())]
        self._guards = Guards(
            self.plan.targets,
            Quotes(self.plan.cases(self.split.train), labels),
            self.plan.document.data["guardrails"].get("size"),
            frozenset(path.name for path in evaluation.case_files),
        )

    async def measure(self, candidate: Candidate, slots: Sequence[Slot], *, fresh: bool = False) -> list[Trial]:
        history = self.history
        is_settled = bool(history.rounds or history.triages or history.stop) and candidate.round <= len(history.rounds)
        if is_settled and not fresh:
            return self.runs.stored(candidate, slots)
        # A call needs room for the most that it could cost, and the verdict's calls on the baseline may need more.
        headroom = max(0.0, self._dearest_call(self.plan.rules.start) - self._dearest_call(candidate))
        self._limit_spending(0.0 if fresh else self._reserve + headroom)
        trials = await self.runs.measure(candidate, slots, fresh=fresh)
        if fresh:
            stop_at_outage(trials, "verdict")
        return trials

    def keep_back(self, usd: float) -> None:
        self._reserve = usd
        self._limit_spending(usd)

    def _limit_spending(self, kept_back: float) -> None:
        if (budget := self.plan.rules.budget_usd) is not None:
            self.runs.llm.budget.limit = budget - kept_back

    def _dearest_call(self, candidate: Candidate) -> float:
        tokens = candidate.params.get("max_tokens", self.plan.variant.app.get("max_tokens"))
        if not (tokens and candidate.model):
            return 0.0
        return price(candidate.model, Usage(output_tokens=tokens), self.plan.evaluation.settings["prices"]) or 0.0

    async def propose(self, history: History, incumbent: Candidate, train: Results) -> Proposal:
        number = len(history.rounds) + 1
        if proposal := self.folder.proposal(number):
            return proposal
        answer = await self._ask("propose", incumbent, train)
        now = self.plan.targets.laid_over(incumbent.files)
        patched = {name: _styled_like(now.get(name, ""), text) for name, text in answer.files.items()}
        files = incumbent.files if answer.error else self.plan.targets.changes(patched)
        proposal = Proposal(number, files, clip(answer.text, LONGEST_RATIONALE), answer.cost_usd, answer.error)
        self.folder.record(proposal)
        return proposal

    async def triage(self, history: History, incumbent: Candidate, train: Results) -> Triage:
        answer = await self._ask("triage", incumbent, train)
        return Triage(len(history.rounds), answer.findings, answer.cost_usd, answer.error)

    async def _ask(self, task: Task, incumbent: Candidate, train: Results) -> Answer:
        assert self.proposer
        self.write_ledger(exposing=True)
        run = open_run(self.folder.run_of(incumbent))
        briefing = brief(task, self.plan, self.history, incumbent, train, run, self.audit)
        files = {name: _plain(text) for name, text in self.plan.targets.laid_over(incumbent.files).items()}
        return await self.proposer.answer(briefing, files)

    async def objection(self, candidate: Candidate, incumbent: Candidate, rationale: str) -> str | None:
        is_patch = candidate.files != incumbent.files
        if is_patch and (
            objection := self._guards.objection(candidate.files) or self._veto(candidate, incumbent, rationale)
        ):
            return objection
        try:
            await self.runs.open(candidate)
        except InputError as error:
            return f"the app does not load with it: {_without_cases(error)}"
        return None

    def _veto(self, candidate: Candidate, incumbent: Candidate, rationale: str) -> str | None:
        if self.folder.run_of(candidate).exists():  # it was approved before the climb was interrupted
            return None
        targets, approve = self.plan.targets, self.owner.approve or self.plan.document.data["approve"]
        changes = between(targets.laid_over(incumbent.files), targets.laid_over(candidate.files))
        code = [name for name, (_, text) in changes.items() if is_code(name, text)]
        if approve == "never" or (approve == "code" and not code):
            return None
        if approve == "code" and not self.owner.at_terminal:
            return f"it makes {code[0]} code, and nobody is there to approve that"
        self.owner.say(f"\nround {candidate.round}: {rationale}\n\n{file_diff(self.plan, incumbent, candidate)}")
        return None if self.owner.confirm("Run this patch?") else "the owner declined it"

    def record(self, event: Round | Triage | Stop) -> None:
        self.write_ledger()
        self.folder.record(event)
        self.owner.say(about_event(event))

    def write_ledger(self, *, exposing: bool = False) -> None:
        """Always before what it records takes effect, so a kill can only leave it too careful."""
        history, jury = self.history, jury_of(self.plan.rules, self.split)
        looks = looks_of(history, jury)
        judged = (jury.cases if jury.name == "all" else self.split.test) if looks else []
        if history.stop and history.kept:
            judged, looks = judged + self.split.final, looks + 1
        entry = Entry(
            marks(self.plan.cases(self.split.train if exposing else [])), marks(self.plan.cases(judged)), looks
        )
        write_entry(self.plan.evaluation.path, self.folder.manifest().id, entry)


def stop_at_outage(trials: list[Trial], whose: str) -> None:
    """Trials that mostly failed to run say nothing of the app. Resuming runs them again."""
    if len(errors := list(filter(is_error, trials))) > len(trials) / 2:
        cause = errors[0].error or next((grade.error for grade in errors[0].grades if grade.error), "")
        raise FatalError(f"{len(errors):,} of the {whose}'s {len(trials):,} trials had errors, such as: {cause}")


def _without_cases(error: InputError) -> str:
    """A problem with a case names it and may quote it, and the case may be held out."""
    causes = [problem.cause for problem in error.problems if not problem.cause.startswith("case ")]
    return clip("; ".join(causes), 2000) or "its template does not fit every case"


def _plain(text: str) -> str:
    """A proposer works on plain lines; a byte-order mark and Windows line ends are put back afterwards."""
    return text.removeprefix("\ufeff").replace("\r\n", "\n")


def _styled_like(original: str, text: str) -> str:
    if _plain(text) == _plain(original):
        return original
    lines = _plain(text).replace("\n", "\r\n") if "\r\n" in original else text.removeprefix("\ufeff")
    return "\ufeff" * original.startswith("\ufeff") + lines
