"""What readers rely on in a stored run, beyond its fields' types. An edit by hand can break any of it.

Each check raises ValueError with what is wrong.
"""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, Required, TypedDict, TypeVar

import msgspec

from evalrunner.records import Case, Json, Reply, Transcript, Trial
from evalrunner.settings import LARGEST_AMOUNT, Amount, Settings

T = TypeVar("T")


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
    weight: Amount
    tolerance: Amount
    case_sensitive: bool
    negate: bool
    measure_only: bool
    lower_is_better: list[str]
    match: str
    column: str
    extract: str
    labels: list[str]
    rubric: list[_Claim]


class _App(TypedDict, total=False):
    type: str
    system: str
    prompt: str
    answer: str


class _Specs(TypedDict):
    app: _App
    graders: list[_Grader]


_DETAILS = {"claims": _JudgeDetail, "predicted": _LabelDetail, "votes": _PairwiseDetail}


def check_specs(settings: Settings) -> None:
    """The app and the graders, which `Settings` holds as JSON."""
    msgspec.convert({"app": settings.app, "graders": settings.graders}, _Specs)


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
    _check_sizes(row, ("cost_usd", "user_cost_usd", "cache_saving_usd", "latency_s", "attempts"))
    if row.usage:
        _check_sizes(row.usage, row.usage.__slots__)


def check_detail(detail: Json) -> None:
    """Three keys have a meaning in a grade's detail. Any others are the grader's own."""
    for key, shape in _DETAILS.items():
        if key in detail:
            msgspec.convert(detail, shape)


def _check_sizes(record: object, names: Iterable[str]) -> None:
    for name in names:
        if (value := getattr(record, name)) and not abs(value) <= LARGEST_AMOUNT:
            raise ValueError(f"`{name}` is out of range")


def _check_grades(trial: Trial) -> None:
    if (trial.status == "graded") != (trial.score is not None):
        raise ValueError("a trial has a score if its status is `graded`, and only then")
    _check_sizes(trial, ("judge_cost_usd",))
    _check_score(trial.score)
    for grade in (*trial.grades, *trial.second_grades):
        _check_score(grade.score)
        if grade.metrics and not all(abs(value) <= LARGEST_AMOUNT for value in grade.metrics.values()):
            raise ValueError("a metric is out of range")
        if grade.detail:
            check_detail(grade.detail)


def _check_score(score: float | None) -> None:
    if score is not None and not 0 <= score <= 1:
        raise ValueError("a score must be from 0 to 1")


def _check_messages(messages: Sequence[Json]) -> None:
    for message in messages:
        content = message.get("content")
        has_content = isinstance(content, str) or (isinstance(content, list) and all(map(_is_block, content)))
        if not (has_content and isinstance(message.get("role"), str)):
            raise ValueError("a message needs a `role`, and text or a list of typed blocks as its `content`")


def _is_block(block: Any) -> bool:
    return isinstance(block, dict) and isinstance(block.get("type"), str)
