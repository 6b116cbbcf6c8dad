"""The answer of `run --against`, in words: for the terminal, a comment and a page."""

from evalrunner.records import Json
from evalrunner.report import wording
from evalrunner.report.comparison import print_changes
from evalrunner.report.terminal import print_line, some_ids
from evalrunner.report.text import percent

_ANSWERS = {"Better": "Yes, better", "Worse": "No, worse"}


def _ref(against: Json) -> str:
    return f"{against['ref']} ({against['commit'][:8]})"


def _answer(comparison: Json) -> tuple[str, str, str]:
    """Words, tone and evidence."""
    words, tone = wording.verdict(comparison)
    if comparison["outcome"] == "incomplete" or comparison["difference"] is None:
        return "Cannot tell yet", "warn", wording.change(comparison)
    before, after = (percent(comparison[side]["score"]) for side in "ab")
    if comparison["verdict"] == "within_noise" and not any(comparison[key] for key in ("rose", "fell", "unscored")):
        return "No change", "", f"every case scored the same, {after} in all"
    return _ANSWERS.get(words, words), tone, f"{before} to {after}, {wording.change(comparison)}"


def _not_compared(against: Json) -> tuple[str, str]:
    tone = "warn" if against["outcome"] == "incomplete" else ""
    return f"Not compared with {_ref(against)}", tone


def _variant(comparison: Json, summary: Json) -> str:
    return f"{wording.variant_label(comparison['b']['variant'])}: " if len(summary["variants"]) > 1 else ""


def _caveats(against: Json) -> list[str]:
    return list(dict.fromkeys(note for each in against["comparisons"] for note in wording.caveats(each)))


def print_against(summary: Json) -> None:
    if not (against := summary.get("against")):
        return
    if not against["comparisons"]:
        label, tone = _not_compared(against)
        print_line(against["problem"], f"\n{label}:", tone)
        return
    print_line("", f"\nDid the change help, against {_ref(against)}?")
    for note in _caveats(against):
        print_line(note)
    for comparison in against["comparisons"]:
        for ratio in wording.ratios(comparison):
            print_line(_variant(comparison, summary) + ratio)
        words, tone, evidence = _answer(comparison)
        print_line(evidence, f"{_variant(comparison, summary)}{words}:", tone)
        print_changes(comparison)


def against_findings(summary: Json) -> list[tuple[str, str, str]]:
    """Labels, tones and texts, for a comment or a suite's page."""
    if not (against := summary.get("against")):
        return []
    if not against["comparisons"]:
        return [(*_not_compared(against), against["problem"])]
    found = []
    for comparison in against["comparisons"]:
        words, tone, evidence = _answer(comparison)
        found.append(
            (f"Did it help, against {_ref(against)}", tone, f"{_variant(comparison, summary)}{words}: {evidence}")
        )
        found += [
            (f"{len(ids):,} {wording.CHANGES[name]}", "", some_ids(ids))
            for name, ids in wording.changes(comparison).items()
        ]
    return found + [("Note", "warn", note) for note in _caveats(against)]
