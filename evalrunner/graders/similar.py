"""The similar grader: how near the answer is to a reference, by its words or by its embedding."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from evalrunner.apps import ModelCalls
from evalrunner.cases.cells import as_list
from evalrunner.cases.spellings import caseless, plain
from evalrunner.context import RunContext
from evalrunner.errors import GraderError, InputError, Problem
from evalrunner.graders.base import ONE_OF_SEVERAL, Job, WrongAnswer, case_problems, reaches, show
from evalrunner.graders.extract import TextGrader, compile_pattern
from evalrunner.llm import CallFailed, Endpoint, Request
from evalrunner.records import Case, Grade, Json, Reply, as_text

# Scripts that put no spaces between words are read a character at a time.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
# A sign changes a word's meaning: -5 is not 5, and C++ is not C#.
_MINUS, _SUFFIX = r"(?<![\w)\]%/-])-(?=\$?\d)", r"(?<=\b[a-z])(?:\+\+|#)(?!\w)"
_ASCII_WORD = re.compile(rf"(?:{_MINUS}\$?)?[a-z0-9]+(?:{_SUFFIX})?")
_WORD = rf"(?V1){_UNSPACED}\p{{M}}*|(?:{_MINUS}\$?)?[[\p{{L}}\p{{M}}\p{{N}}]--{_UNSPACED}]+(?:{_SUFFIX})?"
_PUNCTUATION = rf"(?<=\d)[./:](?=\d)|{_MINUS}|{_SUFFIX}|([\p{{P}}$+<=>^`|~])"
_ARTICLES = ("a", "an", "the")


def rouge_words(text: str) -> list[str]:
    """For ASCII text, those of rouge-score without its stemmer, except that signs are kept."""
    text = caseless(plain(text))
    words = (_ASCII_WORD if text.isascii() else compile_pattern(_WORD)).findall(text)
    return [word.replace("$", "") for word in words]


def squad_words(text: str) -> list[str]:
    """As SQuAD's script finds them, except that signs are kept, 3.5 is not 35, and "A" alone is a word."""
    text = compile_pattern(_PUNCTUATION).sub(lambda mark: "" if mark[1] else mark[0], caseless(plain(text)))
    words = compile_pattern(rf"{_UNSPACED}\p{{M}}*").sub(r" \g<0> ", text).split()
    return [word for word in words if word not in _ARTICLES] or words


def _in_common(one: Sequence[str], other: Sequence[str], *, in_order: bool) -> int:
    if not in_order:
        return (Counter(one) & Counter(other)).total()
    from rapidfuzz.distance import LCSseq

    numbers = {word: n for n, word in enumerate({*one, *other})}  # the library would compare words by their hashes
    return LCSseq.similarity([numbers[word] for word in one], [numbers[word] for word in other])


@dataclass(frozen=True, kw_only=True)
class Similar(TextGrader):
    """Scores the answer's similarity to the nearest reference, and passes from `threshold`."""

    by: str = "rouge"
    rouge: str = "rougeL"
    threshold: float = 1
    match: str | None = None
    model: str | None = None
    base_url: str | None = None
    api_key_env: str | None = None
    params: Json = field(default_factory=dict)

    @classmethod
    def of(cls, spec: Json) -> "Similar":
        return (_ByEmbedding if spec.get("by") == "embedding" else _ByWords)(**spec)

    def check_options(self) -> None:
        super().check_options()
        if (self.by == "embedding") != bool(self.model):
            raise GraderError("`by: embedding` and `model` go together: give both or neither")

    def references(self, case: Case) -> list[str]:
        return list(map(self._reference, self.acceptable(case, self.match)))

    def _reference(self, value: Any) -> str:
        if self.match is None and as_list(value) is not None:
            raise GraderError(f"{show(value)} is not one text; {ONE_OF_SEVERAL}")
        if isinstance(value, dict | list) or not as_text(value).strip():
            raise GraderError(f"{show(value)} is not a text to compare with")
        return as_text(value)

    def _graded(self, measure: str, scores: Sequence[float], references: Sequence[str]) -> Grade:
        score, nearest = max(zip(scores, references, strict=True))
        passed = reaches(score, self.threshold)
        shortfall = "" if passed else f"; `threshold` is {self.threshold:g}"
        return Grade(score, f"{measure} is {score:.2f} against {show(nearest)}{shortfall}", passed)


class _ByWords(Similar):
    def check(self, case: Case) -> list[list[str]]:
        references = self.references(case)
        if not all(units := list(map(self._units, references))):
            raise GraderError(f"{show(references[units.index([])])} has too few words to compare")
        return units

    def grade(self, case: Case, reply: Reply) -> Grade:
        references, found = self.check(case), self._units(self.text(reply.output))
        measure = self.rouge if self.by == "rouge" else "F1"
        scores = [
            2 * _in_common(wanted, found, in_order=measure == "rougeL") / (len(wanted) + len(found))
            for wanted in references
        ]
        return self._graded(measure, scores, self.references(case))

    def _units(self, text: str) -> list[str]:
        if self.by == "f1":
            return squad_words(text)
        return list(map(" ".join, pairwise(rouge_words(text)))) if self.rouge == "rouge2" else rouge_words(text)


class _ByEmbedding(Similar):
    is_instant = False

    @property
    def calls(self) -> Sequence[ModelCalls]:
        return [ModelCalls(self.model, self._endpoint, max_tokens=1)] if self.model else []

    @property
    def may_vary(self) -> bool:
        return False

    @property
    def _endpoint(self) -> Endpoint:
        return Endpoint("openai", self.base_url, self.api_key_env)

    async def check(self, context: RunContext, cases: Sequence[Case]) -> None:
        causes = context.llm.check(self._endpoint, self.model or "", None)
        if problems := [*(Problem("", cause) for cause in causes), *case_problems(self.references, cases)]:
            raise InputError(*problems)

    async def grade(self, job: Job) -> Grade:
        references, answer = self.references(job.case), self.text_of(job)
        if not answer.strip():
            raise WrongAnswer("the app gave no answer")
        texts = [{"role": "user", "content": text} for text in (answer, *references)]
        request = Request(self._endpoint, self.model or "", texts, max_tokens=1, params=self.params, embeds=True)
        try:
            completion = await job.context.llm.complete(request, by=job.caller)
        except CallFailed as failure:
            raise GraderError(f"there is no embedding: {failure}") from failure
        return self._graded("the cosine", [max(0.0, cosine) for cosine in json.loads(completion.text)], references)
