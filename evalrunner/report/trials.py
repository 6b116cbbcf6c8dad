"""For `show`: some of a run's trials as data, and as text for a person or a coding agent."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from evalrunner.analysis.results import known_variant
from evalrunner.apps import options_of
from evalrunner.errors import InputError, Problem, did_you_mean
from evalrunner.failures.sorting import message_lines, without_middle
from evalrunner.records import Case, Grade, Json, Key, Step, Transcript, Trial, as_text, key_of
from evalrunner.report import next_steps
from evalrunner.report.terminal import print_line
from evalrunner.report.text import dollars, percent, seconds
from evalrunner.report.transcript import OUTCOMES, outcome_of, tone_of
from evalrunner.store import StoredRun, repeats_of
from evalrunner.wording import count, in_one_line, variant_label

ROOM_IN_A_LIST, ROOM_FOR_A_CASE = 400, 4000  # characters of each text


@dataclass(frozen=True)
class Choice:
    """Which trials to show, and how much of each."""

    ids: Sequence[str] = ()
    failing: bool = False
    variant: str | None = None
    limit: int = 10
    skip: int = 0
    full: bool = False

    def keys_in(self, run: StoredRun) -> list[Key]:
        """All that match, in the order of the cases. `failing` takes each that has ended and did not pass."""
        if self.limit < 1 or self.skip < 0:
            raise InputError(Problem("", "the limit must be 1 or more, and the number to skip 0 or more"))
        known = run.cases_by_id
        if unknown := [name for name in self.ids if name not in known]:
            raise InputError(
                *(Problem("--case", f'this run has no case "{name}"', did_you_mean(name, known)) for name in unknown)
            )
        variants = list(run.variants_by_id)
        if self.variant is not None:
            variants = [known_variant(self.variant, variants, "--variant")]
        cases, repeats = [known[name] for name in dict.fromkeys(self.ids)] or run.cases, run.manifest.repeats
        keys = [(name, case.id, n) for case in cases for name in variants for n in range(repeats_of(case, repeats))]
        return [key for key in keys if key in run.trials and not run.trials[key].passed] if self.failing else keys

    def as_options(self) -> Iterator[str]:
        yield from (word for name in self.ids for word in ("--case", name))
        yield from ["--failing"] * self.failing
        yield from ("--variant", self.variant) if self.variant else ()
        yield from ("--limit", str(self.limit)) if self.limit != Choice.limit else ()
        yield from ("--skip", str(self.skip)) if self.skip else ()
        yield from ["--full"] * self.full


class _Cutter:
    """Shortens one trial's long values, and remembers whether it did."""

    def __init__(self, room: int | None) -> None:
        self._room, self.has_cut = room, False

    def __call__(self, value: Any) -> Any:
        if self._room is None or len(text := as_text(value)) <= self._room:
            return value
        self.has_cut = True
        return without_middle(text, self._room)


def _grade(grade: Grade, cut: _Cutter) -> Json:
    verdict = {"grader": grade.grader, "score": grade.score, "passed": grade.passed, "is_against": grade.is_against}
    return verdict | {"reason": cut(grade.reason), "error": cut(grade.error)}


def _call(step: Step) -> str:
    facts = [step.model, step.agent and f'"{step.agent}"', seconds(step.duration_s)]
    facts += ["" if step.cost_usd is None else dollars(step.cost_usd), "replayed" * step.replayed, step.error]
    facts += [f"calls {name}" for name in step.tools]
    return in_one_line(", ".join(filter(None, facts)))


def _what_happened(transcript: Transcript) -> Json:
    """One question and its answer are already shown as the input and the output."""
    messages = [message for message in transcript.messages if message.get("role") != "system"]
    lines = [line for message in messages for line in message_lines(message, None)]
    has_steps = len(lines) > 2
    if has_steps and isinstance(transcript.output, dict) and lines[-1].endswith(as_text(transcript.output)):
        lines.pop()  # the object that the app made of the model's reply, which is shown as the answer
    return {
        "steps": "\n".join(lines) if has_steps else None,
        "model_calls": "\n".join(map(_call, transcript.steps)) if len(transcript.steps) > 1 else None,
        "changed_files": ", ".join(transcript.changes or ()) or None,
        "printed": transcript.log,
    }


def _row(run: StoredRun, key: Key, transcript: Transcript | None, room: int | None) -> Json:
    case: Case = run.cases_by_id[key[1]]
    trial: Trial | None = run.trials.get(key)
    cut, recorded = _Cutter(room), options_of(run.variants_by_id[key[0]].app).output_columns
    columns = case.recordings[key[2]] if case.recordings else case.vars
    texts = {
        "input": case.input,
        "vars": {name: value for name, value in columns.items() if name not in recorded} or None,
        "attachments": list(case.attachments) or None,
        "expected": case.expected,
        "output": transcript and transcript.output,
        "error": trial and trial.error,
        **_what_happened(transcript or Transcript(variant=key[0], case_id=key[1], repeat=key[2])),
    }
    row: Json = {"variant": key[0], "case_id": key[1], "repeat": key[2], "outcome": outcome_of(trial)}
    row |= {"score": trial and trial.score, "place": case.place} | {name: cut(text) for name, text in texts.items()}
    row["grades"] = [_grade(grade, cut) for grade in trial.grades] if trial else []
    return row | {"is_shortened": cut.has_cut}


def chosen_trials(run: StoredRun, choice: Choice, hidden: Collection[str]) -> Json:
    """What `show --json` prints. Which of the `hidden` cases fail is as secret as their text, so all are counted."""
    keys = [key for key in choice.keys_in(run) if key[1] not in hidden]
    shown = keys[choice.skip : choice.skip + choice.limit]
    transcripts = {key_of(transcript): transcript for transcript in run.transcripts(shown)}
    room = None if choice.full else ROOM_FOR_A_CASE if choice.ids else ROOM_IN_A_LIST
    return {
        "name": run.manifest.name,
        "run_dir": str(run.folder),
        "variants": list(run.variants_by_id),
        "matching": len(keys),
        "skipped": min(choice.skip, len(keys)),
        "held_out_cases": sum(name in hidden for name in set(choice.ids) or run.cases_by_id),
        "trials": [_row(run, key, transcripts.get(key), room) for key in shown],
    }


def ways_to_see_more(run: StoredRun, choice: Choice, found: Json, *, show_held_out: bool) -> list[next_steps.Step]:
    def step(purpose: str, other: Choice) -> next_steps.Step:
        options = [*other.as_options(), *["--show-held-out"] * show_held_out]
        return next_steps.Step(purpose, ["evalrunner", "show", run.folder, *options])

    steps, seen = [], found["skipped"] + len(found["trials"])
    if left := found["matching"] - seen:
        steps.append(step(f"See more of the other {count(left, 'trial')}", replace(choice, skip=seen)))
    if shortened := [row["case_id"] for row in found["trials"] if row["is_shortened"]]:
        whole = replace(choice, full=True) if choice.ids else Choice(ids=shortened[:1], variant=choice.variant)
        steps.append(step("Texts are shortened at [...]. See more of a case", whole))
    return steps


def _print_text(label: str, value: Any, tone: str = "") -> None:
    """Each line gets a bar in front, so that a model's text cannot be mistaken for a label or another trial."""
    lines = as_text(value).replace("\r\n", "\n").rstrip("\n").split("\n")
    text = "".join(f"\n    | {line}" for line in lines) if lines[1:] else lines[0] or '""'
    print_line(text, f"  {in_one_line(label)}:", tone)


def _print_trial(row: Json, *, names_variant: bool) -> None:
    facts = [row["case_id"], *[variant_label(row["variant"])] * names_variant]
    facts += [f"repeat {row['repeat'] + 1}"] * (row["repeat"] > 0)
    facts += [f"score {percent(row['score'])}"] * (row["score"] not in (None, 0, 1))
    place = f" ({row['place']})" if row["place"] else ""
    print_line(in_one_line(", ".join(facts) + place), f"{OUTCOMES[row['outcome']][1]}:", tone_of(row["outcome"]))
    for name in ("input", "vars", "attachments", "expected", "steps", "model_calls", "changed_files", "output"):
        if row[name] is not None:
            _print_text("answer" if name == "output" else name.replace("_", " "), row[name])
    for grade in row["grades"]:
        if grade["score"] is not None or grade["error"]:
            verdict = "errored" if grade["error"] else "failed" if grade["is_against"] else percent(grade["score"])
            label = f"{grade['grader']} {'passed' if grade['passed'] and grade['score'] == 1 else verdict}"
            _print_text(label, grade["error"] or grade["reason"] or "no reason given", "bad" * grade["is_against"])
    for name in ("error", "printed"):
        if row[name]:
            _print_text(name, row[name], "bad" * (name == "error"))
    print_line("")


def print_trials(found: Json) -> None:
    for row in found["trials"]:
        _print_trial(row, names_variant=len(found["variants"]) > 1)
    first, shown, matching = found["skipped"] + 1, len(found["trials"]), found["matching"]
    if 0 < shown < matching:
        print_line(f"Shown: {first:,} to {first + shown - 1:,} of {count(matching, 'trial')}.")
    elif not shown and (matching or not found["held_out_cases"]):
        print_line(f"No trial to show: {matching:,} match.")
    if held_out := found["held_out_cases"]:
        print_line(f"Left out: {count(held_out, 'case')} that a climb holds out, so that the app is not tuned to them.")
        print_line("A person can see them with `show --show-held-out`. After that, no climb can hold them out.")
