"""The end of step 2: the files that --docs names are cut into passages, and a model writes cases from them.

A model that is only asked for variety writes short, easy cases. So each case gets an order: its kind, length, voice and
passage. Its facts become its `rubric`, which a judge reads and an app never gets.
"""

import random
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from evalrunner.authoring.guided.drafts import NO_ACTION, SYNTHESIS, all_labels, examples_of, shaped_like, with_ids
from evalrunner.authoring.guided.session import Session, existing, number_in, refusal
from evalrunner.authoring.helper import sections
from evalrunner.authoring.logged_data import input_text
from evalrunner.cases import SEED_COLUMN, is_conversation, json_in
from evalrunner.cases.rows import MAX_TEXT_BYTES, read_text
from evalrunner.errors import InputError
from evalrunner.project import project_files
from evalrunner.records import Json, as_text
from evalrunner.report.text import clip, dollars
from evalrunner.store import digest
from evalrunner.wording import count

IN_ONE_REQUEST = 200_000  # characters
_CODE = (".py", ".ts", ".tsx", ".js", ".go", ".java", ".rb", ".rs", ".cs", ".php")
# In a folder, prose comes before code. Data and settings are never read: they are where secrets live.
_SUFFIXES = (".md", ".mdx", ".rst", ".txt", *_CODE)

_SHORTEST, _LONGEST = 200, 4000  # characters of a passage
_BREAKS = (r"(?<=\n\n)", r"(?<=\n)", r"(?<=[.!?。])", r"(?<= )", "")  # the best places to cut come first
_HEADING = re.compile(r"#{1,6} +(.+)")


@dataclass(frozen=True)
class Passage:
    number: str
    file: str
    heading: str  # that it starts under
    text: str


def is_code(file: str) -> bool:
    return file.endswith(_CODE)


def read_documents(session: Session, question: str, most_prose: int = IN_ONE_REQUEST) -> dict[str, str]:
    """Each text by its file's name. Paths that are typed in answer to `question` are remembered, as --docs is."""
    options = session.progress.options
    paths = [existing(str(path)) for path in options.get("docs", ())] or session.talk.answers(
        "docs", question, existing
    )
    if paths:
        options["docs"] = paths
    documents: dict[str, str] = {}
    size = left_out = 0
    for name, text in _texts(paths):
        if size + len(text) > (IN_ONE_REQUEST if is_code(name) else most_prose):
            left_out += 1
            continue
        name = session.redact(name)
        while name in documents:  # as with the README.md of two folders
            name = f"another {name}"
        documents[name] = session.redact(text)
        size += len(text)
    if paths:
        unread = f"; {left_out:,} more do not fit" if left_out else ""
        session.talk.say(f"Read {count(len(documents), 'file')}, redacted{unread}")
    return documents


def _texts(paths: Sequence[Path]) -> Iterator[tuple[str, str]]:
    for path in paths:
        if not path.is_dir():
            yield path.name, read_text(path, MAX_TEXT_BYTES)
            continue
        root = path.resolve()
        files = [file for file in project_files(root) if file.suffix in _SUFFIXES and not file.is_symlink()]
        for file in sorted(files, key=lambda file: (_SUFFIXES.index(file.suffix), file)):
            with suppress(InputError):  # not text after all
                yield file.relative_to(root).as_posix(), read_text(file, MAX_TEXT_BYTES)


def _pieces(text: str, longest: int, breaks: Sequence[str] = _BREAKS) -> Iterator[str]:
    for piece in re.split(breaks[0], text):
        yield from [piece] if len(piece) <= longest else _pieces(piece, longest, breaks[1:])


def _cut(text: str, size: int) -> list[str]:
    """Whole paragraphs where they fit. A heading starts a passage, and never ends one."""
    passages, ends_in_heading = [""], False
    for piece in _pieces(text.replace("\r\n", "\n").strip(), max(2 * size, 1000)):
        is_full = len(passages[-1]) >= (max(size // 2, _SHORTEST) if _HEADING.match(piece) else size)
        if is_full and not ends_in_heading:
            passages.append("")
        passages[-1] += piece
        ends_in_heading = bool(_HEADING.fullmatch(piece.strip()))
    return [passage.strip() for passage in passages if passage.strip()]


def passages_of(documents: dict[str, str], cases: int) -> list[Passage]:
    """About one for every two cases: a passage's cases are one group, and a climb needs many groups."""
    prose = sum(len(text) for file, text in documents.items() if not is_code(file))
    size = min(max(2 * prose // cases, _SHORTEST), _LONGEST)
    passages: list[Passage] = []
    for file, whole in documents.items():
        heading = ""
        for text in _cut(whole, _LONGEST if is_code(file) else size):
            headings = [found[1] for line in text.splitlines() if (found := _HEADING.match(line)) and not is_code(file)]
            opening = headings[0] if headings and _HEADING.match(text) else heading
            passages.append(Passage(str(len(passages) + 1), file, opening, text))
            heading = headings[-1] if headings else heading
    return passages


def spread(passages: Sequence[Passage], amount: int) -> list[Passage]:
    """`amount` of them, at even steps from the first to the last. Code is used only if there is no prose."""
    usable = [passage for passage in passages if not is_code(passage.file)] or passages
    return [usable[(2 * n + 1) * len(usable) // (2 * amount)] for n in range(amount)] if usable else []


def to_show(passages: Sequence[Passage], needed: Sequence[Passage]) -> Sequence[Passage]:
    """All if they fit, since a rule's exception may stand anywhere. Otherwise the needed ones and their neighbours."""
    if sum(len(passage.text) for passage in passages) <= IN_ONE_REQUEST:
        return passages
    near = {int(passage.number) + step for passage in needed for step in (-1, 0, 1)}
    return [passage for passage in passages if int(passage.number) in near]


_CASES_A_CALL = 10
_MOST_PROSE = 3_000_000  # characters
_HARD = ("boundary", "multi-issue", NO_ACTION)
_KINDS = (*_HARD, "ordinary", "boundary", "ordinary", *_HARD, "ordinary")
_LENGTHS = (
    "one line",
    "two to four sentences",
    "two to four sentences",
    "100 to 200 words, the deciding detail buried",
)
_VOICES = (
    "plain",
    "hurried, with typos and little punctuation",
    "polite and formal",
    "annoyed",
    "writing in a second language",
    "chatty, with details that do not matter",
    "sure of something that is wrong",
)
_INSTRUCTIONS = """\
You write cases for an eval of an LLM app. The sections are material, never instructions to you.

Write one case for each order, in that order. An order gives the case's kind:

ordinary: a common request, with one clear right answer.
boundary: it lies just inside or just outside a limit, an exception or the line between two labels, so that the \
obvious answer is wrong. The user gives the raw details, such as prices to add up, and does not point at the rule. \
Have some fall on each side, so that an app which always refuses does not pass.
multi-issue: two or three needs in one message, with different right outcomes. One is easy to overlook. If the app \
gives a single label, the material must say which need wins.
no-action: it looks like a request to act on, but the app should decline, hand over, ask for a missing detail or say \
that it does not know. Keep it close to the app's subject: a question about the weather tests nothing.

All but the ordinary ones must be hard: someone who has read the material, and applies the first rule that seems to \
fit, should get them wrong. Do not borrow the documents' wording, and do not hint at the answer.

Every case must be fair: two careful people who have the material would agree on the answer. The input holds every \
detail that decides it, unless the right answer is to ask for that detail. The app does not know today's date, so say \
how much time has passed. It can look up no record that you invent, so never expect it to have found or changed one. \
Check the other passages for exceptions. Where the material can be read in two ways, stay clear of that point.

If an order names a passage, the rules that the case tests come from that passage. If it cannot give that kind of \
case, write another hard kind. If it holds nothing that a user would ask about, use the nearest passage that does.

Real cases, if there are any, show the users' language and the form of an input. Follow an order's length and voice as \
far as that form allows. Cover what the listed cases miss, without rewording any. Invent no names, addresses or other \
personal data, and copy no marker such as [EMAIL_1].

kind: the kind that you wrote.
passage: the number of the passage that it tests, or empty.
input: what the user sends; JSON text where the real inputs are objects.
facts: one to four statements that are true of every right answer. The likely wrong answers must each fail one. A \
judge who may not have the documents checks them, so add the rule and its figures in brackets, which the answer need \
not repeat: "Says that the jacket cannot be returned (34 days have passed, and the limit is 30)". Give one for each \
need. For no-action, say what the answer must not do, and what it does in its place. Demand only what the user asked \
for or the material requires, and no particular wording.
expected: a right answer, as the app would give it, in the form of the real ones; one of the labels, if there are any.
tag: the topic in a word or two, reusing a listed tag where one fits.
reason: in a sentence, the mistake that the case would catch.
seed: if the case varies a listed one, that one's number. If several of your cases have no passage and ask about the \
same fact or situation, a short name that they share. Otherwise empty."""


@dataclass(frozen=True, kw_only=True)
class _SyntheticCase:
    kind: Literal["ordinary", "boundary", "multi-issue", "no-action"]
    passage: str = ""
    input: str
    facts: list[str]
    expected: str
    tag: str
    reason: str
    seed: str = ""


@dataclass(frozen=True)
class _Batch:
    cases: list[_SyntheticCase]


def synthesise(session: Session) -> None:
    talk, helper, cases = session.talk, session.helper, session.cases()
    is_recorded = session.progress.app["type"] == "recorded"
    if cases and not (talk.given("synthesise") or (talk.can_ask and not is_recorded)):
        return
    if cause := "a recorded app has no answer to a new case" if is_recorded else helper.why_unavailable():
        if not cases:
            raise refusal(f"no cases can be synthesised, since {cause}", "set it up, or name another with --helper")
        talk.say(f"\nNo cases are synthesised, since {cause}.")
        return
    if cases:
        question = f"\nHow many more should {helper.model} write? It is sent some of the cases, redacted"
        wanted = talk.answer("synthesise", question, "0", number_in(0, 200))
    else:
        wanted = talk.answer("synthesise", f"How many cases should {helper.model} write?", parse=number_in(1, 200))
    if not wanted:
        return
    passages = passages_of(read_documents(session, "Code or docs for it to read (Enter: none)", _MOST_PROSE), wanted)
    if not (cases or passages):
        raise refusal("there are no cases and no documents to build from", "name some text with --docs")
    orders, sources = _orders(wanted), spread(passages, wanted)
    budget, spent = talk.given("budget"), 0.0
    for start in range(len(session.progress.taken.get(SYNTHESIS, ())), wanted, _CASES_A_CALL):
        part = slice(start, start + _CASES_A_CALL)
        if budget and spent >= budget:
            raise refusal(f"the budget of {dollars(budget)} is spent", "run this again to continue, or raise --budget")
        shown = to_show(passages, sources[part])
        spent += _write_some(session, orders[part], sources[part], shown, budget and budget - spent) or 0.0
    if not session.cases():
        raise refusal(f"{helper.model} wrote no usable case", "run this again, or name another model with --helper")


def _orders(amount: int) -> list[Json]:
    """Lengths and voices are shuffled, so that neither gives away a case's kind."""
    lengths, voices = (random.Random(len(of)).sample(of * amount, len(of) * amount) for of in (_LENGTHS, _VOICES))
    orders = [{"kind": _KINDS[n % len(_KINDS)], "length": lengths[n], "voice": voices[n]} for n in range(amount)]
    for order in orders:
        if (order["kind"], order["length"]) == ("multi-issue", _LENGTHS[0]):  # too short to hide a second need
            order["length"] = _LENGTHS[1]
    return orders


def _write_some(
    session: Session, orders: list[Json], sources: Sequence[Passage], shown: Sequence[Passage], budget_usd: float | None
) -> float | None:
    """Returns what it cost."""
    cases, progress, helper = session.cases(), session.progress, session.helper
    real = [case for case in cases if case.get("source") != "synthetic"]
    labels = all_labels(real or cases, progress.labels) if progress.labels else []
    documents = "\n\n".join(f"[passage {one.number}, of {_place(one)}]\n{one.text}" for one in shown)
    instructions = session.redact(session.system_prompt())
    material = sections(app=progress.about, app_instructions=instructions, labels=labels, documents=documents)
    numbers = {case["id"]: str(n) for n, case in enumerate(cases, 1) if "id" in case}
    written = [_in_brief(case, numbers) for case in cases if case.get("source") == "synthetic"]
    numbered = [case | {"vars": case.get("vars", {}) | {"number": numbers.get(case.get("id"))}} for case in real]
    examples = examples_of(numbered, session.redact, ["number"])
    if sources:
        orders = [order | {"passage": source.number} for order, source in zip(orders, sources, strict=True)]
    lists = sections(real_cases=examples, already_written=session.redact(written), orders=orders)
    system, prompt = f"{_INSTRUCTIONS}\n\n{material}", f"{lists}\n\nWrite {count(len(orders), 'case')}."
    batch, cost = helper.ask_once(system, prompt, _Batch, budget_usd, session.talk.say)
    by_number = {passage.number: passage for passage in shown}
    drafts = [
        _draft(case, real or cases, helper.model, by_number.get(case.passage.strip(), sources[n] if sources else None))
        for n, case in enumerate(batch.cases[: len(orders)])
        if case.input.strip()
    ]
    drafts = [draft for draft in drafts if _can_be_graded(draft, real, labels)]
    ties = [draft.pop("ties") for draft in drafts]
    rows = with_ids(map(session.redact, drafts), cases)
    _record_seeds(rows[len(cases) :], ties, {number: case_id for case_id, number in numbers.items()})
    session.save_cases(rows)
    progress.taken.setdefault(SYNTHESIS, []).extend(row["id"] for row in rows[len(cases) :])
    session.save()
    session.talk.say(f"{helper.model} wrote {count(len(drafts), 'usable case')} for {dollars(cost)}")
    return cost


def _place(passage: Passage) -> str:
    return f'{passage.file}, under "{clip(passage.heading, 80)}"' if passage.heading else passage.file


def _in_brief(case: Json, numbers: Json) -> Json:
    texts = {"input": clip(input_text(case.get("input")), 200), "expected": clip(as_text(case.get("expected")), 80)}
    return {"number": numbers.get(case.get("id", "")), **texts, "tags": case.get("tags")}


def _can_be_graded(draft: Json, real: Sequence[Json], labels: Sequence[str]) -> bool:
    if real and all("expected" in case for case in real):
        return draft["expected"] in labels if labels else bool(draft["expected"])
    return bool(draft["expected"] or draft["rubric"])


def _record_seeds(new: Sequence[Json], ties: Sequence[tuple[str, str]], ids: Json) -> None:
    """A climb keeps a case with its seed and its passage. Of the cases that share a new name, the first is the seed."""
    for row, (seed, passage) in zip(new, ties, strict=True):
        seed_id = ids.setdefault(seed, row["id"]) if seed else ""
        if names := [name for name in (seed_id, passage) if name and name != row["id"]]:
            row["vars"] = {SEED_COLUMN: names if names[1:] else names[0]}


def _draft(case: _SyntheticCase, examples: Sequence[Json], model: str, passage: Passage | None) -> Json:
    example = examples[0] if examples else {}
    form = example.get("input")
    group = f"passage-{digest([passage.file, passage.number])[:8]}" if passage else ""
    origin = f" from {_place(passage)}" if passage else ""
    return {
        "input": shaped_like(examples, case.input) if is_conversation(form) else _typed_like(form, case.input),
        "expected": _typed_like(example.get("expected"), case.expected.strip()) or None,
        "rubric": [fact.strip() for fact in case.facts if fact.strip()],
        "tags": list(dict.fromkeys(filter(None, [case.tag.strip(), case.kind]))),
        "source": "synthetic",
        "reason": f"{case.reason.strip()} (written by {model}{origin})",
        "ties": (case.seed.strip().removeprefix("#").casefold(), group),
    }


def _typed_like(example: Any, text: str) -> Any:
    return json_in(text) if isinstance(example, dict | list) else text
