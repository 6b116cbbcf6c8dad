"""The grounded grader: a model lists the answer's claims, and says which of them the context supports."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from evalrunner.graders.base import Job, WrongAnswer, reaches, shorten, show
from evalrunner.graders.judging import FENCE_RULES, Asking, context_parts, fenced, fields_of, task_parts, user_message
from evalrunner.llm import Unusable
from evalrunner.llm.structured import object_schema
from evalrunner.records import Grade, Json

INSTRUCTIONS = f"""\
You are checking whether an AI application's answer keeps to its sources. You are shown the context that it had, what \
it was asked, and its answer. Only the context counts as a source. The question is there to help you read the answer.

{FENCE_RULES}

List every factual claim that the answer makes, one fact each, as a sentence that can be read alone. A short answer, \
such as "yes" or a name, claims that it is the answer to the question. A hedged statement is still a claim. Greetings, \
questions, offers of help, and saying that it does not know or cannot answer are not claims. If the answer has nothing \
else, the list is empty.

A claim is supported only if the context states it, or it follows directly from what the context states. A claim that \
the context contradicts or does not mention is not supported, even if you know that it is true. Numbers, names, dates \
and conditions must agree.

Reply with one JSON object and nothing else. Its "claims" is a list. Each entry has the "claim", then "evidence", \
which is a short quotation from the context or a sentence naming what it lacks, then "supported", true or false."""

_FIELDS: dict[str, type] = {"claim": str, "evidence": str, "supported": bool}
_CLAIM = object_schema({"claim": {"type": "string"}, "evidence": {"type": "string"}, "supported": {"type": "boolean"}})
_SCHEMA = object_schema({"claims": {"type": "array", "items": _CLAIM}})
_NO_CONTEXT = re.compile(r"(?:[\w -]+: )?(?:\[\]|\{\})?|\$\S* is empty")  # as `context_parts` words it


def _read(data: Any) -> list[Json]:
    [entries] = fields_of(data, {"claims": list}, "its reply")
    claims: dict[str, Json] = {}
    for entry in entries:
        claim, _, supported = fields_of(entry, _FIELDS, "a claim")
        if not claim.strip():
            raise Unusable("a claim is blank")
        if claim not in claims or not supported:  # saying a true thing again earns nothing
            claims[claim] = entry
    return list(claims.values())


@dataclass(frozen=True, kw_only=True)
class Grounded(Asking):
    """Scores the share of the answer's claims that `context` supports."""

    threshold: float = 1

    rubric: ClassVar[Sequence[Json]] = ()  # type: ignore[misc]  # no option here: the claims are the answer's own
    reads_rubric = False
    expected_is_optional = False

    async def grade(self, job: Job) -> Grade:
        if not (answer := self.answer(job)).strip():
            raise WrongAnswer("the app gave no answer")
        sources = context_parts(job, self.context)
        asked = [part for part in task_parts(job) if part[0] != "context"]  # other columns are no source
        text = f"{fenced([*sources, *asked, ('answer', answer)])}\n\nList the answer's claims, and check each."
        claims, completion = await self.ask(job, INSTRUCTIONS, user_message(job, text), _SCHEMA, _read)
        if not claims:
            return Grade(None, "the answer makes no claim", detail={"model": completion.model})
        if all(_NO_CONTEXT.fullmatch(source) or source.isspace() for _, source in sources):
            claims = [claim | {"evidence": "the context is empty", "supported": False} for claim in claims]
        failures = [
            f"{show(claim['claim'], 200)} is not: {shorten(claim['evidence'], 200)}"
            for claim in claims
            if not claim["supported"]
        ]
        score = (held := len(claims) - len(failures)) / len(claims)
        reason = "; ".join([f"{held} of {len(claims)} claims are supported", *failures])
        detail = {"statements": claims, "model": completion.model}
        return Grade(score, reason, reaches(score, self.threshold), detail=detail)
