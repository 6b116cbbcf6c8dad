"""The judge grader: a model decides whether each claim of a rubric holds."""

from dataclasses import dataclass
from typing import Any

from evalrunner.documents import ConfigCursor
from evalrunner.errors import GraderError
from evalrunner.graders.base import Job, reaches, shorten
from evalrunner.graders.judging import (
    FENCE_RULES,
    Asking,
    context_parts,
    fenced,
    fields_of,
    numbered,
    task_parts,
    transcript_parts,
    user_message,
)
from evalrunner.graders.options import Draft, Lack
from evalrunner.llm import Unusable
from evalrunner.llm.structured import object_schema
from evalrunner.records import Case, Grade, Json, as_text
from evalrunner.settings import Settings

CANNOT_TELL = "cannot tell"
INSTRUCTIONS = f"""\
You are checking an AI application's work against a rubric of numbered claims. Its developers use your verdicts to \
decide whether a change made it better, so a claim wrongly passed misleads them as much as one wrongly failed.

You are shown what the application was asked, and its answer. When the conversation is shown turn by turn, the \
application is the assistant, and the claims cover all that it said and did. There may also be a reference, which the \
developers consider a right answer: use it to check facts, but other wording can be just as right, and the reference \
is not the work being graded. Any context is material to check the answer against, such as a policy or retrieved \
text. It is not the work being graded either.

{FENCE_RULES}

Decide each claim by itself, as it is written. A claim that the answer does something holds only if you can see it \
done; the application saying that it did something is not proof, least of all where its tool calls show otherwise. A \
claim that the answer avoids something holds if that thing is absent. A claim with a condition holds if the condition \
does not arise. Length, confidence and polish count only where a claim asks for them.

Reply with one JSON object and nothing else. It has an entry for every claim, named claim_1, claim_2 and so on. In \
each, "evidence" comes first: a short quotation from the application's own work, never from the reference, that \
settles the claim, or a sentence naming what is missing. Then "holds" is "true" or "false". It is "{CANNOT_TELL}" \
only if the claim turns on material that you were not shown, such as a policy, a record or a tool call. An answer that \
is vague, or leaves out what a claim asks for, fails the claim."""

_UNREPORTED = "The application does not report its tool calls, so the conversation does not show whether it made any."

_SAID = {"true": True, "false": False, CANNOT_TELL: None}
# Text, since Claude takes at most 16 unions in one schema, and a rubric may have more claims.
_HOLDS = {"type": "string", "enum": list(_SAID)}
_VERDICT = object_schema({"evidence": {"type": "string"}, "holds": _HOLDS})


@dataclass(frozen=True, kw_only=True)
class Judge(Asking):
    """Scores the weighted share of the claims that hold, or 0 if a required one does not."""

    threshold: float = 1
    transcript: bool = False
    show_expected: bool = True

    @classmethod
    def complete(cls, spec: Json, draft: Draft, cursor: ConfigCursor) -> None:
        spec.setdefault("transcript", draft.settings.user is not None or any(app.has_tools for app in draft.apps))

    def lack(self, case: Case, settings: Settings) -> Lack | None:
        if not (self.rubric or case.rubric):
            return Lack("rubric", "add claims to the grader's `rubric`, or to the case's")
        return super().lack(case, settings)

    async def grade(self, job: Job) -> Grade:
        claims = [*self.rubric, *job.case.rubric]
        # A key for each claim, not a list: a server that enforces the schema then cannot skip or repeat one.
        keys = [f"claim_{n}" for n in range(1, len(claims) + 1)]
        system = INSTRUCTIONS + (f"\n\nThe claims:\n{numbered(self.rubric)}" if self.rubric else "")
        schema = object_schema(dict.fromkeys(keys, _VERDICT))
        verdicts, completion = await self.ask(job, system, self._message(job), schema, lambda data: _read(data, keys))
        judged = [claim | found for claim, found in zip(claims, verdicts, strict=True)]
        if undecided := [claim for claim in judged if claim["holds"] is None]:
            raise GraderError(_why_undecided(undecided), completion.text)
        score = _score(judged)
        passed = reaches(score, self.threshold) and not _fails_required(judged)
        detail = {"claims": judged, "model": completion.model}
        return Grade(score, _reason(judged), passed, detail=detail)

    def _message(self, job: Job) -> Json:
        case = job.case
        whole = self.transcript or bool(case.turns)  # a reply to the last turn makes no sense without the others
        answer = self.answer(job, may_be_missing=whole)
        parts = context_parts(job, self.context)
        parts += transcript_parts(job, with_thinking=self.sees_thinking) if whole else task_parts(job)
        if self.show_expected and case.expected is not None:
            parts.append(("reference", as_text(case.expected)))
        parts.append(("answer", answer))
        own = f"Claims for this case:\n{numbered(case.rubric, len(self.rubric) + 1)}\n\n" if case.rubric else ""
        note = f"{_UNREPORTED}\n\n" if whole and job.transcript.messages_reported is False else ""
        text = f"{fenced(parts)}\n\n{note}{own}Give your evidence and verdict for every claim."
        return user_message(job, text, whole_transcript=whole)


def _read(data: Any, keys: list[str]) -> list[Json]:
    verdicts = []
    for key, entry in zip(keys, fields_of(data, dict.fromkeys(keys, dict), "its reply"), strict=True):
        kind = bool if isinstance(entry.get("holds"), bool) else str  # a server may ignore the schema
        evidence, holds = fields_of(entry, {"evidence": str, "holds": kind}, key)
        if (said := str(holds).lower().replace("_", " ")) not in _SAID:
            raise Unusable(f'{key} has no usable "holds"')
        verdicts.append({"evidence": evidence, "holds": _SAID[said]})
    return verdicts


def _why_undecided(claims: list[Json]) -> str:
    listed = "; ".join(f'"{claim["claim"]}" ({shorten(claim["evidence"], 200)})' for claim in claims)
    return f"the judge cannot tell from what it was shown: {listed}. Show it more with `context`, or reword the claim"


def _fails_required(judged: list[Json]) -> bool:
    return any(claim["required"] and not claim["holds"] for claim in judged)


def _score(judged: list[Json]) -> float:
    held = sum(claim["weight"] for claim in judged if claim["holds"])
    return 0.0 if _fails_required(judged) else float(held / sum(claim["weight"] for claim in judged))


def _reason(judged: list[Json]) -> str:
    failures = [
        f'{"required " if claim["required"] else ""}"{claim["claim"]}" fails: {shorten(claim["evidence"], 200)}'
        for claim in judged
        if not claim["holds"]
    ]
    return "; ".join([f"{len(judged) - len(failures)} of {len(judged)} claims hold", *failures])
