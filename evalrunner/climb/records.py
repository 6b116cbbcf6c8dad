"""The climb's shared types."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from evalrunner.climb.goal import EvalGates, Goal
from evalrunner.failures.sorting import CaseCause
from evalrunner.records import Case, Json

Files = dict[str, str | None]  # text by relative path, with forward slashes; None: there is no such file
Slot = tuple[str, int]  # case id and repeat: one trial of a candidate
RoundKind = Literal["patch", "setting", "earlier"]
Rejection = Literal["guard", "repeat", "no_proposal", "proposer_failed"]


@dataclass(frozen=True)
class Candidate:
    """A version of the app. Two that are equal would behave alike."""

    files: Files = field(default_factory=dict)  # only those that differ from the baseline's
    model: str | None = None
    effort: str | None = None
    params: Json = field(default_factory=dict)
    round: int = field(default=0, compare=False)  # 0 is the baseline


@dataclass(frozen=True)
class Space:
    """The settings that a climb may try."""

    # By model, the most expensive first; each model's lowest effort first.
    efforts: Mapping[str | None, Sequence[str | None]] = field(default_factory=dict)
    params: Mapping[str, Sequence[Any]] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Earlier:
    """files/earlier.json: what `--from` took over. The ids are today's."""

    id: str = ""
    path: str = ""  # from this climb's folder
    chain: str = ""  # shared by the climbs that try to prove one change, however they branch
    verdicts: list[str] = field(default_factory=list)  # the climbs of the chain that are known to have given one
    best: Candidate | None = None  # on today's files. It takes round 1
    rounds_asked: int | None = None  # by --rounds
    missed_a_floor: bool = False  # in its verdict, and nothing has changed since
    is_in_files: bool = False  # its change is today's baseline
    rounds: list[Json] = field(default_factory=list)  # for the proposer
    was_unsandboxed: bool = False
    train: list[str] = field(default_factory=list)
    seen: list[str] = field(default_factory=list)  # by a proposer, or related to a case that was
    gone: list[Case] = field(default_factory=list)  # seen, and no longer in the eval
    held_out: list[str] = field(default_factory=list)  # and no longer sealed
    left_out: list[str] = field(default_factory=list)  # by its split
    has_sealed: bool = False  # cases that it never ran
    looks: int = 0


@dataclass(frozen=True, kw_only=True)
class Rules:
    """All that the loop needs of hillclimb.yaml."""

    objective: Literal["score", "cost", "latency"] = "score"  # the score is maximized, and the others minimized
    goal: Goal = field(default_factory=Goal)  # may put a metric in the score's place
    margin: float = 0.05  # min_gain when maximizing, tolerance when minimizing
    confidence: float = 0.8
    guardrails: Mapping[str, float] = field(default_factory=dict)  # cost and latency, as multiples of the baseline's
    gates: EvalGates = field(default_factory=EvalGates)
    start: Candidate = field(default_factory=Candidate)
    space: Space = field(default_factory=Space)
    has_proposer: bool = True
    rounds: int = 20
    repeats: int = 1
    seed: int = 0
    budget_usd: float | None = None
    max_trials: int | None = None
    earlier: Earlier | None = None

    @property
    def carried(self) -> Candidate | None:
        return self.earlier.best if self.earlier else None

    def on(self, split: "Split") -> "Rules":
        return replace(self, goal=replace(self.goal, groups=split.groups))


@dataclass(frozen=True)
class Split:
    """split.json"""

    train: list[str]
    test: list[str]
    final: list[str]
    exposed: int = 0  # train cases that could not be held out, since a proposer has seen them or would
    earlier_looks: int = 0  # candidates that these held-out cases judged in earlier climbs
    groups: list[list[str]] = field(default_factory=list)  # the ids of cases that belong together
    is_pooled: bool = False  # too few are sealed to give a verdict alone, so it is on test and final together


@dataclass(frozen=True)
class Proposal:
    round: int
    files: Files  # every file that differs from the baseline's once the patch is in
    rationale: str = ""
    cost_usd: float | None = 0.0
    error: str | None = None  # why there is no usable patch
    shown: list[str] | None = None  # the ids of the train cases in the proposer's request. None: it could read all


@dataclass(frozen=True, kw_only=True)
class Round:
    """A line of rounds.jsonl. Only `feedback` and the train figures may reach a proposer."""

    round: int
    kind: RoundKind
    candidate: Candidate
    rationale: str = ""
    decision: Literal["kept", "reverted", "rejected"]
    reason: str
    feedback: str = ""  # `reason`, without what it says about held-out cases
    rejection: Rejection | None = None
    holds_score: bool = False  # when minimizing: nothing showed it to be beyond the tolerance
    train: float | None = None  # on the cases that it ran on
    train_gain: float | None = None
    test: float | None = None
    cost_usd_per_case: float | None = None
    latency_s: float | None = None
    trials: int = 0
    trials_usd: float = 0.0
    proposer_usd: float = 0.0


@dataclass(frozen=True)
class Triage:
    after_round: int
    findings: list[CaseCause]
    cost_usd: float | None = 0.0
    error: str | None = None
    is_check: bool = False  # it came before round one, and only tells the owner what it suspects


@dataclass(frozen=True)
class Stop:
    """The rounds are over. Nothing may be proposed after this, since the verdict's cases are about to be read."""

    reason: str


@dataclass
class History:
    """What has been decided. The loop's next step depends on this and on the stored trials, and on nothing else."""

    rounds: list[Round] = field(default_factory=list)
    triages: list[Triage] = field(default_factory=list)
    stop: Stop | None = None
    earlier_verdicts: int = 0  # in its chain of climbs

    @property
    def kept(self) -> list[Round]:
        return [entry for entry in self.rounds if entry.decision == "kept"]

    @property
    def is_untried(self) -> bool:
        """Whether the climb has yet to try a change of its own."""
        return not any(entry.kind in ("patch", "setting") for entry in self.rounds)

    @property
    def after_stalls(self) -> list[Triage]:
        return [triage for triage in self.triages if not triage.is_check]

    @property
    def set_aside(self) -> set[str]:
        """The cases that their latest triage found not to be real failures. The first check may be wrong about many."""
        causes = {finding.case_id: finding.cause for triage in self.after_stalls for finding in triage.findings}
        return {case_id for case_id, cause in causes.items() if cause != "real_failure"}

    def with_parents(self, start: Candidate) -> Iterator[tuple[Round, Candidate]]:
        """Each round, with the incumbent that it set out to beat."""
        for entry in self.rounds:
            yield entry, start
            start = entry.candidate if entry.decision == "kept" else start


@dataclass(frozen=True)
class Remark:
    place: str
    pattern: str
    why: str
    confidence: str  # high, medium or low
