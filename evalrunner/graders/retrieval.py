"""The retrieval grader. Its metrics are those of trec_eval."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from evalrunner.cases.cells import alternatives, as_list
from evalrunner.cases.spellings import composed
from evalrunner.errors import GraderError
from evalrunner.graders.base import WrongAnswer, cell_data, reaches, show, structure_in
from evalrunner.graders.extract import TextGrader
from evalrunner.graders.options import Part
from evalrunner.records import Case, Grade, Json, Reply, as_text

_ID_KEYS = ("id", "doc_id", "docid", "document_id", "corpus-id", "corpus_id", "_id")
_GRADE_KEYS = ("relevance", "rel", "grade", "score")
_WHOLE_FLOAT = re.compile(r"\A(\d+)\.0\Z")  # pandas makes floats of a column of ids that has a gap


def _id(value: Any) -> str:
    return _WHOLE_FLOAT.sub(r"\1", composed(as_text(value).strip()))


def _first(item: Json, keys: Iterable[str], default: Any = None) -> Any:
    return next((item[key] for key in keys if key in item), default)


def _relevant(value: Any) -> dict[str, float]:
    """The grade of each relevant id."""
    data = cell_data(value) if as_list(value) is None else value
    if isinstance(data, dict) and not data.keys() & _ID_KEYS:
        pairs = list(data.items())
    else:
        items = alternatives(data)
        if isinstance(data, str) and items == [data] and re.search(r"[,;|\n]", data.strip()):
            raise GraderError(f'{show(data)} may be one id or several: write a|b, or a list such as ["a", "b"]')
        pairs = [(_first(i, _ID_KEYS), _first(i, _GRADE_KEYS, 1)) if isinstance(i, dict) else (i, 1) for i in items]
    grades: dict[str, float] = {}
    for name, grade in pairs:
        if isinstance(name, bool | dict | list) or not _id(name):
            raise GraderError(f"{show(value)} is not a list of ids, nor an object of ids and their relevance")
        if not (isinstance(grade, bool) or re.fullmatch(r"-?\d{1,9}(\.\d+)?", as_text(grade))):
            raise GraderError(f"the relevance of {show(name)} is {show(grade)}, which is not a number")
        grades[_id(name)] = max(float(grade), grades.get(_id(name), 0))
    return {name: grade for name, grade in grades.items() if grade > 0}


def _ranking(answer: Any) -> list[str]:
    """Each id at its first place, since several chunks may come from one document. A blank id keeps its place."""
    items: Any = as_list(answer)
    if items is None:
        items = structure_in(answer) or answer
    if isinstance(items, str):
        items = re.split(r"[,|\n]", items)
    ranked: dict[str | int, None] = {}
    for place, item in enumerate(items if isinstance(items, list) else [items]):
        name = _first(item, _ID_KEYS, item) if isinstance(item, dict) else item
        if isinstance(name, dict | list):
            raise GraderError(f"{show(item)} is not an id: set `extract` to a JSON path such as $.sources[*].id")
        ranked[_id(name) or place] = None
    return [name if isinstance(name, str) else "" for name in ranked]


def _discounted(gains: Iterable[float]) -> float:
    return sum(gain / math.log2(rank + 1) for rank, gain in enumerate(gains, 1))


@dataclass(frozen=True, kw_only=True)
class Retrieval(TextGrader):
    """Scores the share of the relevant ids that are among the first `k` retrieved."""

    k: int | None = None
    threshold: float = 1

    checks_retrieval = True
    passes_expected = False

    @property
    def parts(self) -> Mapping[str, Part]:
        return dict.fromkeys(("recall", "precision", "mrr", "ndcg"), Part())

    def check(self, case: Case) -> dict[str, float]:
        return _relevant(self.needed(case))

    def grade(self, case: Case, reply: Reply) -> Grade:
        if not (relevant := self.check(case)):
            return Grade(None, "nothing is relevant to this case")
        try:
            answer = self.answer(reply.output)
            # A path that selects one id gives it alone, and it may hold a comma.
            is_one = self.extracts_data and isinstance(answer, str) and as_list(answer) is None
            top = _ranking([answer] if is_one else answer)[: self.k]
            said = f"got {show(top)}"
        except WrongAnswer as wrong:
            top, said = [], str(wrong)
        ranks = [rank for rank, name in enumerate(top, 1) if name in relevant]
        ideal = sorted(relevant.values(), reverse=True)[: self.k]
        metrics = {
            "recall": len(ranks) / len(relevant),
            "precision": len(ranks) / (self.k or len(top) or 1),
            "mrr": 1 / ranks[0] if ranks else 0.0,
            "ndcg": min(1.0, _discounted(relevant.get(name, 0) for name in top) / _discounted(ideal)),
        }
        missed = sorted(relevant.keys() - top)
        reason = f"retrieved {len(ranks)} of {len(relevant)} relevant" + (f" in the top {self.k}" if self.k else "")
        reason += f"; missed {show(missed)}; {said}" if missed else f", the first at rank {ranks[0]}"
        return Grade(metrics["recall"], reason, reaches(metrics["recall"], self.threshold), metrics=metrics)
