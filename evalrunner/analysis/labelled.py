"""Which of a run's answers each label is on. A label belongs to an answer, so it also fits a regraded copy."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from evalrunner.analysis.labels import Label
from evalrunner.analysis.sides import known_variant
from evalrunner.errors import InputError, Problem
from evalrunner.records import Key, key_of
from evalrunner.store import StoredRun, digest, encode, read_manifest, repeats_of


def answer_hashes(run: StoredRun, keys: Iterable[Key] | None = None) -> dict[Key, str]:
    """For each trial that has an answer, a hash of what was asked and what the app did. No grade is part of it."""
    cases = {case.id: case for case in run.cases}
    return {
        key_of(row): digest(
            encode([cases[row.case_id].input, row.output, row.messages, row.state, row.changes], sort_keys=True)
        )
        for row in run.transcripts(keys)
        if row.error is None and row.case_id in cases
    }


def lineage(run: StoredRun) -> dict[str, Path]:
    """By when it was created, the run's folder and then those that it was regraded from, as far as they still exist."""
    folder, manifest = run.folder, run.manifest
    folders = {manifest.created_at: folder}
    with suppress(InputError):
        while manifest.regraded_from:
            manifest = read_manifest(folder := folder.resolve() / manifest.regraded_from)
            if manifest.created_at in folders:
                break
            folders[manifest.created_at] = folder
    return folders


def match_labels(
    run: StoredRun, labels: Sequence[Label], variant: str | None = None
) -> tuple[list[tuple[Key, Label]], list[Label]]:
    """Each label with each trial that it is on, and the labels for trials that the run does not have.

    One label on another answer refuses them all: those that happen to fit are not a random sample.
    """
    matched, strays = locate_labels(run, labels, variant)
    answers, runs = answer_hashes(run, {key: None for key, label in matched if label.answer_hash}), lineage(run)

    def fits(key: Key, label: Label) -> bool:
        if label.answer_hash and key in answers:
            return label.answer_hash == answers[key]
        return not label.run or label.run in runs

    if foreign := [label for key, label in matched if not fits(key, label)]:
        others = f", as do {len(foreign) - 1:,} more" if foreign[1:] else ""
        cause = f'this label of "{foreign[0].case_id}" belongs to an answer of another run{others}'
        which = f" (created at {foreign[0].run})" if foreign[0].run else ""
        raise InputError(Problem(foreign[0].place, cause, f"name that run{which}, or label this run's own answers"))
    if not matched:
        cause = f'no label is for a trial of this run; the first is for the case "{labels[0].case_id}"'
        raise InputError(Problem(labels[0].place, cause, "use the case ids and variants in the run's results.jsonl"))
    return matched, strays


def locate_labels(
    run: StoredRun, labels: Sequence[Label], variant: str | None = None
) -> tuple[list[tuple[Key, Label]], list[Label]]:
    """As `match_labels`, but without checking that the answers are the same."""
    ids = [variant.id for variant in run.manifest.variants]
    default = known_variant(variant, ids, "--variant") if variant else ids[0] if len(ids) == 1 else None
    repeats = {case.id: repeats_of(case, run.manifest.repeats) for case in run.cases}
    renamed = _renamed(run, labels)
    matched, strays = [], []
    for label in labels:
        if (own := label.variant or default) is None:
            cause = f"the run has {len(ids)} variants, and this label does not say whose answer it is on"
            fix = f"add a `variant` column, or give calibrate --variant with one of: {', '.join(ids)}"
            raise InputError(Problem(label.place, cause, fix))
        if variant and own != variant and own in ids:
            continue
        case_id = renamed.get(label, label.case_id)
        numbers = [n for n in range(repeats.get(case_id, 0)) if own in ids and label.repeat in (None, n)]
        matched += [((own, case_id, n), label) for n in numbers]
        strays += [] if numbers else [label]
    return matched, strays


def _renamed(run: StoredRun, labels: Sequence[Label]) -> dict[Label, str]:
    """Today's case id for some labels. A default id hashes `expected`, so a regrade after a correction has another."""
    known, named = {case.id for case in run.cases}, {label.case_id for label in labels}
    lost = [label for label in labels if label.answer_hash and label.case_id not in known]
    if not (lost and run.manifest.regraded_from):
        return {}
    cases: dict[tuple[str | None, int | None, str], list[str]] = defaultdict(list)
    for (variant, case_id, repeat), answer in answer_hashes(run).items():
        cases[variant, repeat, answer] += [] if case_id in named else [case_id]
    found = {label: cases[label.variant, label.repeat, label.answer_hash] for label in lost}
    return {label: ids[0] for label, ids in found.items() if len(ids) == 1}
