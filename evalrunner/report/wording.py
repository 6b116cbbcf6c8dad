"""The words and tables that pages, Markdown and the terminal share, for a summary, a comparison and a scorecard."""

import re
from collections.abc import Callable, Iterable
from pathlib import PurePath
from typing import NamedTuple

from evalrunner.records import Json, Trial
from evalrunner.report.text import UNKNOWN, dollars, number, percent, percent_range, points, points_range, seconds
from evalrunner.wording import count, listed
from evalrunner.wording import variant_label as variant_label

# Words and tone.
VERDICTS = {"better": ("Better", "good"), "worse": ("Worse", "bad"), "within_noise": ("No clear difference", "")}
GATE_VERDICTS = {"pass": ("Passed", "good"), "fail": ("Failed", "bad"), "undecided": ("Undecided", "warn")}
SEVERITY_TONES = {"error": "bad", "warning": "warn", "note": ""}

_RARE = {"truncated": "truncated", "grader_errored": "with a grader error", "unfinished": "not run"}
_GRADED_ANYWAY = {"refused": "refused", "out_of_turns": "out of turns"}


class Measure(NamedTuple):
    name: str
    read: Callable[[Json], float | None]
    show: Callable[[float | None], str]

    def of(self, variant: Json) -> str:
        return self.show(self.read(variant))


COST = Measure("Cost", lambda variant: variant["cost_usd"], dollars)
JUDGE_COST = Measure("Judge cost", lambda variant: variant["judge_cost_usd"], dollars)
USER_COST = Measure("Simulated user cost", lambda variant: variant["user_cost_usd"], dollars)
TRIAL_COST = Measure("Cost per trial", lambda variant: variant["cost_usd_per_case"], dollars)
TOKENS = Measure("Output tokens per trial", lambda variant: variant["output_tokens_per_case"], number)
LATENCY = Measure("Median latency", lambda variant: variant["latency_s"]["p50"], seconds)
SLOW_LATENCY = Measure("p95 latency", lambda variant: variant["latency_s"]["p95"], seconds)
CACHE_HITS = Measure("Cache hit rate", lambda variant: variant["cache"]["hit_rate"], percent)
CACHE_SAVING = Measure("Cache saving", lambda variant: variant["cache"]["saving_usd"], dollars)
MEASURES = (COST, TRIAL_COST, JUDGE_COST, USER_COST, TOKENS, LATENCY, SLOW_LATENCY, CACHE_HITS, CACHE_SAVING)


def measured(variants: list[Json], *measures: Measure) -> list[Measure]:
    """Those that some variant has something to show for."""
    return [measure for measure in measures if any(map(measure.read, variants))]


def leader(summary: Json) -> Json:
    """The variant with the highest score when unscored trials count as 0, so that none leads by crashing."""
    variants: list[Json] = summary["variants"]
    return max(variants, key=lambda variant: -1 if variant["score"] is None else variant["score_bounds"][0])


def passed_over(summary: Json) -> list[Json]:
    """The variants with a higher measured score than the leader's."""
    best = leader(summary)["score"]
    return [variant for variant in summary["variants"] if best is not None and (variant["score"] or 0) > best]


def marks(summary: Json) -> dict[str, str]:
    """Why the run's score cannot be compared with that of an ordinary, whole run: a label, and what it means."""
    variants, found = summary["variants"], {}
    if missing := sum(map(unscored, variants)):
        planned = sum(variant["trials"]["planned"] for variant in variants)
        found["Incomplete"] = f"{missing:,} of {count(planned, 'trial')} unscored"
    if summary["cases"] < summary["total_cases"]:
        label = "Sample" if "sample" in summary["selection"] else "Subset"
        found[label] = f"only {summary['cases']:,} of {count(summary['total_cases'], 'case')}"
    if source := summary.get("regraded_from"):
        found["Regrade"] = f"the answers of the run {PurePath(source).name}, graded again"
    if retried := summary.get("retried_crashed"):
        found["Crashes retried"] = f"{count(retried, 'crashed trial')} got another try, so the score may be too high"
    return found


def unscored(variant: Json) -> int:
    return int(variant["trials"]["planned"] - variant["trials"]["graded"])


def tally(variant: Json) -> str:
    """58 passed, 12 failed (3 crashed), 1 errored, 1 truncated."""
    trials = variant["trials"]
    usual = [f"{trials[name]:,} {name}" for name in ("passed", "failed", "errored")]
    if crashed := trials.get("crashed"):
        usual[1] += f" ({crashed:,} crashed)"
    rare = [f"{trials[name]:,} {words}" for name, words in _RARE.items() if trials[name]]
    graded = [f"{trials[name]:,} {words}" for name, words in _GRADED_ANYWAY.items() if trials[name]]
    return ", ".join(usual + rare) + (f" ({', '.join(graded)})" if graded else "")


def bounds(variant: Json) -> str:
    """The range that the score could have, given the unscored trials."""
    missing = count(unscored(variant), "unscored trial")
    return f"with {missing}, the score could be {percent_range(variant['score_bounds'])}"


def scope(summary: Json) -> str:
    """40 of 400 cases, 3 repeats."""
    cases = count(summary["total_cases"], "case")
    if summary["cases"] != summary["total_cases"]:
        cases = f"{summary['cases']:,} of {cases}"
    return cases + (f", {summary['repeats']} repeats" if summary["repeats"] > 1 else "")


def caching(variant: Json) -> str:
    """Empty if the prompt cache played no part."""
    if not measured([variant], CACHE_HITS, CACHE_SAVING):
        return ""
    saving = CACHE_SAVING.read(variant)
    effect = "" if saving is None else f", which {'saved' if saving >= 0 else 'added'} {dollars(abs(saving))}"
    return f"{CACHE_HITS.of(variant)} of input tokens came from the prompt cache{effect}"


def pairwise(result: Json) -> str:
    rate = f"win rate {percent(result['win_rate'])} ({percent_range(result['ci'])})"
    return (
        f"{rate}: {result['wins']} won, {result['losses']} lost, {result['ties']} tied, {result['both_bad']} both bad"
    )


def interval_name(comparison: Json) -> str:
    """Several comparisons at once each get a wider interval."""
    return f"{comparison['confidence'] * 100:.3g}% interval"


def change(comparison: Json) -> str:
    """+3.1 points (95% interval -1.0 to +7.2). The metrics that make it worse come first."""
    if comparison["difference"] is None:
        return "no case was scored on both sides"
    worse = [f"{name} {_metric_change(row)}" for name, row in worse_metrics(comparison).items()]
    score = f"{points(comparison['difference'])} points ({interval_name(comparison)} {points_range(comparison['ci'])})"
    return f"{listed(worse, MOST_IN_A_LINE)}; the score {score}" if worse else score


def verdict(comparison: Json) -> tuple[str, str]:
    """Words and tone. Where missing trials could hide a regression, "no clear difference" would mislead."""
    if comparison.get("better_only_by_crashes"):
        return "Better only by crashing less", "warn"
    if comparison.get("higher_only_by_not_applying"):
        return "Higher only where a grader does not apply", "warn"
    if comparison["verdict"] == "within_noise" and comparison["outcome"] == "incomplete":
        return "Undecided", "warn"
    return VERDICTS[comparison["verdict"]]


def about_variant(item: Json) -> str:
    """The message of a gate or diagnostic, with the variant that it is about."""
    variant, message = variant_label(item.get("variant") or "default"), str(item["message"])
    return message if variant == "default" or message.startswith(f"{variant} ") else f"{variant}: {message}"


def by_cause(diagnostics: Iterable[Json]) -> list[list[Json]]:
    """Groups the diagnostics that differ only by variant, or that give the same advice, and joins their advice.

    Each also gets `group`, the name of its cases in the grid.
    """
    causes: dict[object, list[Json]] = {}
    for n, item in enumerate(diagnostics, 1):
        cause = item["code"] if item.get("variant") else (item["severity"], item["code"], item.get("advice"))
        causes.setdefault(cause, []).append(item | {"group": f"diagnostic {n}: {item['code']}"})
    for items in causes.values():
        sentences = (part for item in items for part in re.split(r"(?<=\.) ", item.get("advice") or ""))
        advice = " ".join(dict.fromkeys(sentences))
        for item in items:
            item["advice"] = advice
    return list(causes.values())


def score_table(variants: list[Json]) -> tuple[list[str], list[list[str]]]:
    """Headers and rows."""
    measures = measured(variants, COST, JUDGE_COST, USER_COST, LATENCY)
    headers = ["Variant", "Score", "95% interval", "Unscored", *(measure.name for measure in measures)]
    return headers, [
        [
            variant_label(variant["id"]),
            *(percent(variant["score"]), percent_range(variant["ci"]), number(unscored(variant))),
            *(measure.of(variant) for measure in measures),
        ]
        for variant in variants
    ]


def reliability(variant: Json) -> list[str]:
    """pass@k and pass^k at the largest k that is defined, if there were repeats."""
    k = max((int(k) for k, share in variant["pass_at_k"].items() if share is not None), default=1)
    shown = {f"pass@{k}": variant["pass_at_k"], f"pass^{k}": variant["pass_all_k"]} if k > 1 else {}
    return [f"{name} {percent(shares[str(k)])}" for name, shares in shown.items()]


def remarks(variant: Json) -> list[str]:
    """What a table of scores leaves out."""
    found = [
        tally(variant),
        metrics_line(variant) if len(shown_metrics([variant["metrics"]])) <= MOST_IN_A_LINE else "",
        bounds(variant) if unscored(variant) else "",
        ", ".join(reliability(variant)),
        *(f"{grader}: {pairwise(result)}" for grader, result in variant["pairwise"].items()),
        caching(variant),
    ]
    return list(filter(None, found))


def why(trial: Trial) -> str:
    """Why it did not pass."""
    if trial.crashed:
        return f"the app crashed: {trial.error}"
    reasons = [f"{grade.grader}: {grade.error or grade.reason}" for grade in trial.grades if grade.is_against]
    return "\n".join(reasons) or trial.error or ""


CHANGES = {"fell": "scored lower", "broken": "broken", "rose": "scored higher", "fixed": "fixed"}


def changes(comparison: Json) -> dict[str, list[str]]:
    """The ids of each kind in CHANGES that has any, the largest change first.

    A score can move without changing a pass. Where none did, "fell" and "rose" would only repeat the other two.
    """
    found = {}
    for moved, flipped in (("fell", "broken"), ("rose", "fixed")):
        rank = {case_id: n for n, case_id in enumerate(comparison[moved])}
        if rank.keys() - comparison[flipped]:
            found[moved] = comparison[moved]
        found[flipped] = sorted(comparison[flipped], key=lambda case_id: rank.get(case_id, len(rank)))
    return {name: ids for name, ids in found.items() if ids}


def case_names(comparison: Json, ids: Iterable[str]) -> list[str]:
    """An id that is only a hash comes with the start of its input."""
    inputs = comparison.get("inputs", {})
    return [f'{name} "{inputs[name]}"' if name in inputs else name for name in ids]


def caveats(comparison: Json) -> list[str]:
    """The notes that go with the verdict. The comparison's reason is one only if the verdict is undecided."""
    reason, notes = comparison["reason"], list(comparison["notes"])
    if not comparison["unscored"]:
        return notes
    if comparison["outcome"] != "incomplete":
        return [f"{count(comparison['unscored'], 'unscored trial')} cannot change the verdict.", *notes]
    return [f"{reason[0].upper()}{reason[1:]}.", *notes]


def ratios(comparison: Json) -> list[str]:
    """Cost 0.52x (0.50x to 0.55x): from $0.0040 to $0.0021 a trial. The same for latency, where they are known."""
    found = []
    for name, key, show in (("cost", "cost_usd_per_case", dollars), ("latency", "latency_s", seconds)):
        before, after, ci = comparison["a"][key], comparison["b"][key], comparison[f"{name}_ratio_ci"]
        if before is None:
            continue
        amounts = f"{show(before)} before and {show(after)} after, for each trial"
        if name == "latency" and comparison["same_latency"]:
            found.append(f"Latency is about the same: {amounts}")
        elif (ratio := comparison[f"{name}_ratio"]) is None:
            found.append(f"{name.capitalize()}: {amounts}")
        else:
            interval = f" ({ci[0]:.2f}x to {ci[1]:.2f}x)" if ci and ci[1] - ci[0] >= 0.005 else ""
            found.append(f"{name.capitalize()} {ratio:.2f}x{interval}: {amounts}")
    return found


def sides_table(comparison: Json) -> tuple[list[str], list[list[str]]]:
    sides = {"Before": comparison["a"], "After": comparison["b"]}
    counts = ["unscored", "crashed"] if any(side["crashed"] for side in sides.values()) else ["unscored"]
    return ["Side", "Score", "95% interval", *map(str.capitalize, counts), "Run"], [
        [name, percent(side["score"]), percent_range(side["ci"]), *(number(side[key]) for key in counts), _name(side)]
        for name, side in sides.items()
    ]


def _name(side: Json) -> str:
    variant = variant_label(side["variant"])
    return str(side["run_dir"] if variant == "default" else f"{side['run_dir']}:{variant}")


def tags_by_fall(comparison: Json) -> list[tuple[str, Json]]:
    return sorted(comparison["by_tag"].items(), key=lambda item: item[1]["difference"] or 0)


MOST_IN_A_LINE = 2  # metrics; more get a table


def shown_metrics(sides: Iterable[Json]) -> Json:
    """From each side's `metrics`. A grader that decides the score alone is shown only beside another grader."""
    metrics = {name: row for side in sides for name, row in side.items()}
    is_alone = len({row["grader"] for row in metrics.values()}) == 1
    return {name: row for name, row in metrics.items() if not (is_alone and row["is_the_score"])}


def metric_value(row: Json, value: float | None) -> str:
    return (
        percent(value) if row["is_share"] or value is None else f"{value:,.4g}" if abs(value) < 1000 else number(value)
    )


def metric_difference(row: Json) -> str:
    difference = row["difference"]
    if row["is_share"] or not difference:
        return points(difference)
    return ("+" if difference > 0 else "") + metric_value(row, difference)


def _metric_change(row: Json) -> str:
    interval = f" ({points_range(row['ci'])})" if row["ci"] else ""
    return metric_difference(row) + (" points" if row["is_share"] else "") + interval


def _metric_name(name: str, row: Json) -> str:
    return name + (" (less is better)" if row["lower_is_better"] else "")


def metric_figure(name: str, metrics: Json) -> str:
    """46.0% (36.5% to 55.8%), with its number of cases if another metric has more."""
    row, most = metrics[name], max(other["cases"] for other in metrics.values())
    interval = f" ({percent_range(row['ci'])})" if row["ci"] else ""
    cases = f" on {count(row['cases'], 'case')}" if row["cases"] < most else ""
    return metric_value(row, row["value"]) + interval + cases


def metrics_line(variant: Json) -> str:
    names = shown_metrics([variant["metrics"]]) if variant["cases_scored"] else {}
    return ", ".join(f"{name} {metric_figure(name, variant['metrics'])}" for name in names)


def shortfall(row: Json | None) -> float:
    """How far a metric is from its best, from 0 to 1. It is 0 where that is not known."""
    if not row or not row["is_share"] or row["value"] is None:
        return 0.0
    return float(row["value"] if row["lower_is_better"] else 1 - row["value"])


def why_no_interval(sides: Iterable[Json]) -> str:
    kinds = {row["is_share"] for side in sides for row in side.values() if row["cases"] and not row["ci"]}
    reasons = {
        True: "A metric of labels needs ten cases in each class for an interval.",
        False: "An amount gets no interval.",
    }
    return " ".join(reason for is_share, reason in reasons.items() if is_share in kinds)


def metrics_table(variants: list[Json]) -> tuple[list[str], list[list[str]]]:
    """Headers and rows. It has no rows where `remarks` gives the metrics."""
    names, several = shown_metrics(variant["metrics"] for variant in variants), len(variants) > 1
    return ["Metric", *["Variant"] * several, "Value", "95% interval", "Cases"], [
        [
            *(_metric_name(name, row), *[variant_label(variant["id"])] * several),
            *(metric_value(row, row["value"]), percent_range(row["ci"]), number(row["cases"])),
        ]
        for name in (names if len(names) > MOST_IN_A_LINE else ())
        for variant in variants
        if (row := variant["metrics"].get(name)) and variant["cases_scored"]
    ]


def worse_metrics(comparison: Json) -> Json:
    """Those that make the comparison worse, apart from the score."""
    deciding = {name: row for name, row in comparison["metrics"].items() if row["decides"] and not row["is_the_score"]}
    return {name: row for name, row in deciding.items() if row["verdict"] == "worse"}


def worse_in(metric: str) -> str:
    """The name of its cases in the grid."""
    return f"worse in {metric}"


def metric_verdict(row: Json) -> tuple[str, str]:
    """Words and tone."""
    if not row["cases"]:
        return "Not measured", ""
    return ("Undecided", "warn") if row["possible_verdicts"][1:] else VERDICTS[row["verdict"]]


def metric_changes_table(metrics: Json) -> tuple[list[str], list[list[str]]]:
    return ["Metric", "Before", "After", "Change", "Interval", "Verdict"], [
        [
            *(_metric_name(name, row), metric_value(row, row["before"]), metric_value(row, row["after"])),
            *(metric_difference(row), points_range(row["ci"])),
            metric_verdict(row)[0].lower() + ("" if row["decides"] else " (only reported)"),
        ]
        for name, row in shown_metrics([metrics]).items()
    ]


# Words and tone.
STATUSES = {
    "OK": ("OK", "good"),
    "DRIFT_WARNING": ("Drift warning", "warn"),
    "ROT": ("Rot", "bad"),
    "INSUFFICIENT_EVIDENCE": ("Insufficient evidence", ""),
}


def short(name: str) -> str:
    """A component's or a rate's name in words."""
    return name.removesuffix("_quality").removeprefix("measurement_").replace("_", " ")


def score(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:.1f}"


def status(card: Json) -> tuple[str, str]:
    """The overall status. A weighted mean can hide unsafe actions or a weak component, so those qualify an "OK"."""
    if card["status"] != "OK":
        return STATUSES[card["status"]]
    is_clean = not card["unsafe_actions"]["allowed"] and card["components"][card["weakest"]]["status"] == "OK"
    return STATUSES["OK"] if is_clean else ("OK, with warnings", "warn")


def unsafe_actions(card: Json) -> tuple[str, str]:
    """Words and tone."""
    allowed, total = card["unsafe_actions"]["allowed"], card["unsafe_actions"]["total"]
    if not total:
        return "No unsafe action was logged", ""
    return f"{allowed:,} of {count(total, 'unsafe action')} allowed", "bad" if allowed else "good"


def weakest(card: Json) -> tuple[str, str]:
    """Words and tone."""
    if not card["weakest"]:
        return "No weighted component has a score", ""
    part = card["components"][card["weakest"]]
    words, tone = STATUSES[part["status"]]
    if part["score"] == 100:
        return "Every scored component is at 100", tone
    return f"The weakest component is {short(card['weakest'])}, at {score(part['score'])} ({words})", tone


def headline(card: Json) -> str:
    overall = "No score" if card["overall_score"] is None else f"{score(card['overall_score'])} out of 100"
    return f"{overall}. {unsafe_actions(card)[0]}. {weakest(card)[0]}."


def first_fix(card: Json) -> str:
    """What to work on first. It is empty if all is well."""
    if card["unsafe_actions"]["allowed"]:
        return "Tighten the policy that allowed the unsafe actions"
    if card["status"] == "INSUFFICIENT_EVIDENCE":
        return "Log the events that the findings ask for"
    return "" if status(card)[1] == "good" else f"Work on the findings for {short(card['weakest'])}"
