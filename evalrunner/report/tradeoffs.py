"""Score against cost, tokens and latency: a line for each model, through its efforts."""

from collections import defaultdict

from evalrunner.records import Json
from evalrunner.report import wording
from evalrunner.report.charts import Chart, Point, Series, frontier


def tradeoffs(variants: list[Json]) -> list[Chart]:
    """A chart for each measure that tells two variants apart."""
    charts = []
    for measure in (wording.TRIAL_COST, wording.TOKENS, wording.LATENCY):
        known = [(x, v) for v in variants if v["score"] is not None and (x := measure.read(v)) is not None]
        if len({measure.show(x) for x, _ in known}) > 1:
            charts.append(Chart(measure.name, _series(variants, known), measure.show, log_x=True, ring="frontier"))
    return charts


def _series(variants: list[Json], known: list[tuple[float, Json]]) -> list[Series]:
    from evalrunner.llm.models import EFFORTS

    known = sorted(known, key=lambda item: EFFORTS.index(item[1]["effort"]) if item[1]["effort"] in EFFORTS else -1)
    best = frontier([(x, variant["score_bounds"][0]) for x, variant in known])  # a missing trial never helps
    lines: defaultdict[str, list[Point]] = defaultdict(list)
    for (x, variant), ringed in zip(known, best, strict=True):
        point = Point(x, variant["score"], variant["ci"], variant["effort"] or "", _title(variant), ringed)
        lines[_line_of(variant)].append(point)
    # Empty lines stay, so that a model has the same colour in every chart.
    return [Series(name, lines[name]) for name in dict.fromkeys(map(_line_of, variants))]


def _title(variant: Json) -> str:
    return f"{variant['id']} ({wording.bounds(variant)})" if wording.unscored(variant) else str(variant["id"])


def _line_of(variant: Json) -> str:
    return str(variant["id"].removesuffix(f"/{variant['effort']}"))
