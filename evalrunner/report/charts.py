"""The geometry of a chart of scores. The `plot` macro in templates/pieces.html draws it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from evalrunner.report.text import number, percent, percent_range

WIDTH, HEIGHT = 360, 230
LEFT, RIGHT, TOP, BOTTOM = 42, 12, 10, 38  # margins
INSET = 20  # keeps the outermost points, and their labels, inside the frame
LETTER, LINE = 6.4, 11  # the room that a label takes: a character's width, and its height
DOT = 5  # a point's radius
_LABEL_PLACES = (  # from its point, the best first
    *((0, -11, "middle"), (0, 19, "middle"), (11, 4, "start"), (-11, 4, "end")),
    *((4, -9, "start"), (-4, -9, "end"), (4, 17, "start"), (-4, 17, "end")),
)

Box = tuple[float, float, float, float]  # left, top, right, bottom


@dataclass(frozen=True)
class Point:
    x: float
    y: float  # a score, 0 to 1
    ci: Sequence[float] | None = None
    label: str = ""  # written beside it, where there is room
    title: str = ""  # its tooltip, before the numbers
    ringed: bool = False
    starts_line: bool = False  # not joined to the point before
    hollow: bool = False  # the line passes it by
    href: str = ""
    label_at: tuple[float, float, str] = (0, 0, "start")  # x, y and SVG text-anchor, which `lay_out` sets


@dataclass(frozen=True)
class Series:
    """It has its own colour and shape, and a line through its points in the order given."""

    name: str
    points: Sequence[Point]
    joined: bool = True


@dataclass(frozen=True)
class Chart:
    x_title: str
    series: Sequence[Series]
    x_format: Callable[[float], str] = number
    log_x: bool = False  # where the values are positive and far enough apart to need it
    whole_x: bool = False  # ticks at whole numbers only
    ring: str = ""  # what a ringed point means, for the legend
    hollow: str = ""  # and a hollow one


@dataclass(frozen=True)
class ChartLayout:
    """A chart in the picture's own coordinates."""

    x_title: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    series: list[Series]
    size: tuple[int, int] = (WIDTH, HEIGHT)
    frame: tuple[int, int, int, int] = (LEFT, TOP, WIDTH - RIGHT, HEIGHT - BOTTOM)


def lay_out(chart: Chart) -> ChartLayout:
    points = [point for series in chart.series for point in series.points]
    xs = [point.x for point in points] or [0]
    ys = [y for point in points for y in (point.y, *(point.ci or ()))] or [0, 1]
    log = chart.log_x and min(xs) > 0 and max(xs) >= 10 * min(xs)
    whole = chart.whole_x or chart.x_format is number  # which rounds, so finer ticks would share a label
    x_ticks = _log_ticks(min(xs), max(xs)) if log else _ticks(min(xs), max(xs), 1 if whole else 0)
    y_ticks = _ticks(max(0, min(ys) - 0.01), min(1, max(ys) + 0.01), 0.01)
    to_x = _scale(x_ticks, LEFT + INSET, WIDTH - RIGHT - INSET, math.log if log else float)
    to_y = _scale(y_ticks, HEIGHT - BOTTOM, TOP, float)
    taken = [(x - DOT, y - DOT, x + DOT, y + DOT) for x, y in ((to_x(p.x), to_y(p.y)) for p in points)]

    def place(point: Point) -> Point:
        x, y = to_x(point.x), to_y(point.y)
        label_at = _claim_room(point.label, x, y, taken) if point.label else None
        score = percent(point.y) + (f" ({percent_range(point.ci)})" if point.ci else "")
        title = f"{point.title}: {score}, {chart.x_title.lower()} {chart.x_format(point.x)}".removeprefix(": ")
        ci = point.ci and [to_y(end) for end in point.ci]
        placed = replace(point, x=x, y=y, ci=ci, title=title)
        return replace(placed, label_at=label_at) if label_at else replace(placed, label="")

    return ChartLayout(
        chart.x_title + (" (log scale)" if log else ""),
        _readable([(to_x(tick), chart.x_format(tick)) for tick in x_ticks]),
        [(to_y(tick), f"{tick:.0%}") for tick in y_ticks],
        [replace(series, points=list(map(place, series.points))) for series in chart.series],
    )


def frontier(points: Sequence[tuple[float, float]]) -> list[bool]:
    """For each (cost, score): whether no other is as good on both and better on one."""
    return [not any(x <= cost and y >= score and (x, y) != (cost, score) for x, y in points) for cost, score in points]


def _claim_room(label: str, x: float, y: float, taken: list[Box]) -> tuple[float, float, str] | None:
    """The first place beside a point where its label covers no point and no other label. Adds it to `taken`."""
    width = LETTER * len(label)
    for dx, dy, anchor in _LABEL_PLACES:
        left, top = x + dx - {"start": 0, "middle": width / 2, "end": width}[anchor], y + dy - LINE + 2
        box = left - LETTER / 2, top, left + width + LETTER / 2, top + LINE  # or "5" beside "6" reads as 56
        is_inside = left >= LEFT and left + width <= WIDTH and top + LINE <= HEIGHT - BOTTOM + 2
        if is_inside and not any(_overlap(box, other) for other in taken):
            taken.append(box)
            return round(x + dx, 1), round(y + dy, 1), anchor
    return None


def _overlap(a: Box, b: Box) -> bool:
    return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]


def _readable(ticks: list[tuple[float, str]]) -> list[tuple[float, str]]:
    """Without the ticks whose label is empty, repeats the one before or would run into it."""
    kept: list[tuple[float, str]] = []
    for x, label in ticks:
        last_x, last = kept[-1] if kept else (-math.inf, "")
        if label and label != last and x - last_x >= LETTER * (len(label) + len(last) + 1) / 2:
            kept.append((x, label))
    return kept


def _ticks(low: float, high: float, finest: float) -> list[float]:
    """A handful of round numbers that enclose the range."""
    if low == high:
        return [low]
    rough = max((high - low) / 5, finest)
    unit = 10.0 ** math.floor(math.log10(rough))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough * 0.999)
    return [n * step for n in range(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1)]


def _log_ticks(low: float, high: float) -> list[float]:
    powers = range(math.floor(math.log10(low)) - 1, math.ceil(math.log10(high)) + 1)
    steps = [factor * 10.0**power for power in powers for factor in ((1, 3) if high < 50 * low else (1,))]
    return sorted({tick for a, b in pairwise(steps) if b > low and a < high for tick in (a, b)})


def _scale(ticks: list[float], start: float, end: float, warp: Callable[[float], float]) -> Callable[[float], float]:
    low, span = warp(ticks[0]), warp(ticks[-1]) - warp(ticks[0])
    return lambda value: round(start + (end - start) * ((warp(value) - low) / span if span else 0.5), 1)
