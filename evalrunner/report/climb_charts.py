"""A climb's charts: train and test by round, and the path through score and cost."""

from collections.abc import Callable, Iterator

from evalrunner.records import Json
from evalrunner.report.charts import Chart, Point, Series
from evalrunner.report.text import dollars, seconds


def climb_charts(summary: Json) -> list[tuple[str, Chart]]:
    """Each with its caption."""
    start = summary["start"] | {"round": 0, "decision": "kept", "kind": "setting"}
    start |= {key: summary["baseline"][key] for key in ("model", "effort")}
    steps = [start, *summary["rounds"]]
    charts = [("Train and test by round", _by_round(steps))] if summary["rounds"] else []
    measures: list[tuple[str, str, Callable[[float], str]]] = [("cost_usd_per_case", "Cost a case", dollars)]
    measures += [("latency_s", "Mean latency", seconds)] * (summary["objective"].get("minimize") == "latency")
    for key, title, show in measures:
        measured = [step for step in _on_all_of_train(steps) if step[key] is not None]
        if len(measured) > 1 and start[key] is not None:
            charts.append((f"Train score against {title.lower()}", _path(measured, key, title, show)))
    return charts


def _by_round(steps: list[Json]) -> Chart:
    """The lines follow the incumbent. Only a candidate that met test has scores that compare with it."""
    lines: dict[str, list[Point]] = {"train": [], "test": []}
    incumbent = steps[0]
    for step in steps:
        incumbent = step if step["decision"] == "kept" else incumbent
        for side, points in lines.items():
            is_new = step is incumbent and step["round"] > 0
            points.append(_point(incumbent, step["round"], side, ringed=is_new and side == "test"))
    losers = [_point(s, s["round"], "test") for s in steps if s["decision"] != "kept" and s["test"] is not None]
    series = [Series("Train", lines["train"]), Series("Test", lines["test"])]
    series += [Series("Test, reverted", losers, joined=False)] * bool(losers)
    return Chart("Round", series, whole_x=True, ring="Kept" * (incumbent is not steps[0]))


def _on_all_of_train(steps: list[Json]) -> Iterator[Json]:
    """Those that ran. One that was dropped early met only some cases, so it is placed by its gain on those."""
    incumbent = steps[0]
    for step in steps:
        if step["decision"] == "kept":
            yield (incumbent := step)
        elif step["train"] is not None:
            yield step | {"train": min(1, max(0, incumbent["train"] + step["train_gain"]))}


def _path(steps: list[Json], key: str, title: str, show: Callable[[float], str]) -> Chart:
    kept = [step for step in steps if step["decision"] == "kept"]
    path = [_point(s, s[key], "train", ringed=s is kept[-1], label=str(s["round"] or "start")) for s in kept]
    others = [_point(step, step[key], "train") for step in steps if step["decision"] != "kept"]
    series = [
        Series("Path taken, by round", path),
        *[Series("Reverted, from the trials it ran", others, joined=False)] * bool(others),
    ]
    return Chart(title, series, x_format=show, log_x=True, ring="Best")


def _point(step: Json, x: float, side: str, *, ringed: bool = False, label: str = "") -> Point:
    name = f"Round {step['round']}" if step["round"] else "Baseline"
    title = ", ".join(filter(None, [name, step["model"], step["effort"], side]))
    return Point(
        x, step[side], label=label, title=title, ringed=ringed, href=f"#round-{step['round']}" * bool(step["round"])
    )
