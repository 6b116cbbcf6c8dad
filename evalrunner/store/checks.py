"""What readers rely on in a stored run, beyond its fields' types. An edit by hand can break any of it.

Each check raises ValueError with what is wrong.
"""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Required, TypedDict, TypeVar

import msgspec

from evalrunner.records import Case, Json, Reply, Transcript, Trial

T = TypeVar("T")

LARGEST_AMOUNT = 1e15  # of dollars, seconds or tokens: sums and squares of these stay finite

_Amount = Annotated[float, msgspec.Meta(ge=0, le=LARGEST_AMOUNT)]


class _Claim(TypedDict):
    claim: str


class _Verdict(_Claim):
    holds: bool


class _Vote(TypedDict):
    candidate_first: bool
    choice: str


class _JudgeDetail(TypedDict):
    claims: list[_Verdict]


class _LabelDetail(TypedDict):
    expected: str
    predicted: str


class _PairwiseDetail(TypedDict):
    outcome: Literal["win", "loss", "tie", "both_bad"]
    votes: list[_Vote]


class _Grader(TypedDict, total=False):
    type: Required[str]
    name: Required[str]
    weight: _Amount
    tolerance: _Amount
    case_sensitive: bool
    negate: bool
    match: str
    column: str
    extract: str
    labels: list[str]
    rubric: list[_Claim]


class _Gates(TypedDict, total=False):
    min_score: _Amount
    min_score_by_tag: dict[str, _Amount]
    all_pass: list[str]
    no_regression: str
    max_cost_usd: _Amount
    max_latency_s: _Amount


class _App(TypedDict, total=False):
    type: Required[str]
    system: str
    prompt: str
    answer: str


class _Config(TypedDict, total=False):
    app: _App
    variants: dict[str, Json]
    user: dict[str, Any]
    graders: list[_Grader]
    gates: _Gates
    seed: int
    grading_rules: int
    answer_columns: list[str]
    python_app_columns: list[str]


_DETAILS = {"claims": _JudgeDetail, "predicted": _LabelDetail, "votes": _PairwiseDetail}


def check_config(config: Json) -> None:
    msgspec.convert(config, _Config)


def check_row(row: T) -> T:
    if isinstance(row, Trial):
        check_amounts(row)
        _check_grades(row)
    elif isinstance(row, Transcript):
        check_amounts(row)
        _check_messages(row.messages)
    elif isinstance(row, Case) and (row.graders or row.rubric):
        msgspec.convert([row.graders, row.rubric], tuple[list[_Grader], list[_Claim]])
    return row


def check_amounts(row: Reply | Trial) -> None:
    for name in ("cost_usd", "user_cost_usd", "cache_saving_usd", "latency_s", "attempts"):
        _check_amount(name, getattr(row, name))
    if row.usage:
        for name in row.usage.__slots__:
            _check_amount(name, getattr(row.usage, name))


def check_detail(detail: Json) -> None:
    """Three keys have a meaning in a grade's detail. Any others are the grader's own."""
    for key, shape in _DETAILS.items():
        if key in detail:
            msgspec.convert(detail, shape)


def _check_amount(name: str, value: float | None) -> None:
    if value is not None and not abs(value) <= LARGEST_AMOUNT:
        raise ValueError(f"`{name}` is out of range")


def _check_grades(trial: Trial) -> None:
    if (trial.status == "graded") != (trial.score is not None):
        raise ValueError("a trial has a score if its status is `graded`, and only then")
    _check_amount("judge_cost_usd", trial.judge_cost_usd)
    _check_score(trial.score)
    for grade in (*trial.grades, *trial.second_grades):
        if grade.score is None and grade.error is None:
            raise ValueError("a grade has neither a score nor an error")
        _check_score(grade.score)
        if grade.detail:
            check_detail(grade.detail)


def _check_score(score: float | None) -> None:
    if score is not None and not 0 <= score <= 1:
        raise ValueError("a score must be from 0 to 1")


def _check_messages(messages: Sequence[Json]) -> None:
    for message in messages:
        match message:
            case {"role": str(), "content": str()}:
                pass
            case {"role": str(), "content": list(blocks)} if all(map(_is_block, blocks)):
                pass
            case _:
                raise ValueError("a message needs a `role`, and text or a list of typed blocks as its `content`")


def _is_block(block: Any) -> bool:
    return isinstance(block, dict) and isinstance(block.get("type"), str)
