"""The words and tables that a comparison's page, Markdown and terminal output share."""

from evalrunner.english import count
from evalrunner.records import Json
from evalrunner.report.text import dollars, number, percent, percent_range, seconds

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


def caveats(comparison: Json) -> list[str]:
    """What the verdict rests on. Where that is settled, the comparison's reason would mostly repeat it."""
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
    return str(side["run_dir"] if side["variant"] == "default" else f"{side['run_dir']}:{side['variant']}")


def tags_by_fall(comparison: Json) -> list[tuple[str, Json]]:
    return sorted(comparison["by_tag"].items(), key=lambda item: item[1]["difference"] or 0)
