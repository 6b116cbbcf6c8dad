"""The grid of cases that `grid.html` draws and `grid.js` filters. A page passes one to the macro `case_grid`.

Every case is rendered here, once, and streamed out. The first chunk of cases, the worst, is inside the page, so most
reports are one file. Later chunks are scripts beside it, which a browser will load from disk, unlike JSON.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from markupsafe import Markup
from msgspec import Raw

from evalrunner.errors import InputError, Problem
from evalrunner.graders.extract import OutputForm
from evalrunner.records import Case, Transcript
from evalrunner.report.case_view import CaseDisplay, GridCell, case_html, row_html
from evalrunner.report.pages import in_script
from evalrunner.report.text import fragment, html
from evalrunner.report.transcript import RenderContext
from evalrunner.store import SECRETS, StoredRun, write_file
from evalrunner.store.files import encode_exactly, reading
from evalrunner.store.runs import one_copy

PAGE = 50  # rows at a time
PLAIN_SIZE = 400_000  # characters of cases that are there without JavaScript
INLINE_SIZE = 2_000_000  # of cases inside the page
CHUNK_SIZE = 3_000_000  # of cases in one file
CHUNK_CASES = 2_000  # in one file, since each takes several times its size in memory
CHUNKS = "report-data"
_CHUNK_START = b"document.currentScript.views = "

Groups = Mapping[str, Collection[str]]  # case ids, by a name that links use and readers see


@dataclass(frozen=True)
class Column:
    label: str  # may be empty, if it is the only one
    run: StoredRun
    variant: str
    root: str = ""  # from the page to the run's folder, for attachments


class _GridRow(NamedTuple):
    case: Case
    position: int  # in the case files
    score: float  # with unscored trials at 0
    gap: float  # between its best and worst column
    cost: float
    latency: float


class Grid:
    def __init__(
        self, folder: Path, columns: Sequence[Column], cases: Sequence[Case], groups: Groups, first: Groups
    ) -> None:
        """`folder` is the page's. Links select `groups`. Each of `first` gets a button, and its cases come first."""
        self.folder, self.columns, self.page, self._groups = folder, columns, PAGE, groups
        self.with_expected = any(case.expected is not None for case in cases)
        self.changed_first, self._with_scores = bool(first), False
        self.filters: dict[str, Collection[str]] = dict(first)
        kinds: dict[str, list[str]] = {"failing": [], "crashed": [], "flaky": [], "unscored": [], "disagree": []}
        self.entries = [self._entry(case, position, kinds) for position, case in enumerate(cases)]
        self.filters |= kinds
        leading = dict.fromkeys(chain.from_iterable(first.values()))
        lead = {case_id: rank for rank, case_id in enumerate(leading, -len(leading))}
        self.entries.sort(key=lambda entry: (lead.get(entry.case.id, 0), entry.score))
        *earlier, last = (CaseDisplay.of_run(column.run, column.root) for column in columns)
        recorded = last.recorded.union(*(display.recorded for display in earlier))
        self._display = replace(last, claims=(), recorded=recorded)  # each trial shows the claims, with verdicts

    def _entry(self, case: Case, position: int, kinds: dict[str, list[str]]) -> _GridRow:
        """Also adds the case to each of `kinds` that applies."""
        found, scores, means = set(), [], []
        cost = latency = 0.0
        for column in self.columns:
            repeats = column.run.trials_of(column.variant, case)
            graded, passed, score = 0, 0, 0.0
            for trial in filter(None, repeats):
                cost, latency = cost + (trial.cost_usd or 0), max(latency, trial.latency_s or 0)
                if trial.score is not None:
                    graded, passed, score = graded + 1, passed + bool(trial.passed), score + trial.score
                    self._with_scores |= 0 < trial.score < 1
                if trial.crashed:
                    found.add("crashed")
            scores.append(score / len(repeats))
            if graded:
                means.append(score / graded)
            if passed < graded:
                found |= {"failing", "flaky"} if passed else {"failing"}
            if graded < len(repeats):
                found.add("unscored")
        gap = round(max(means) - min(means), 6) if len(means) > 1 else 0
        for kind in found | {"disagree"} if gap else found:
            kinds[kind].append(case.id)
        return _GridRow(case, position, one_copy(sum(scores) / len(scores)), gap, one_copy(cost), latency)

    def plain(self) -> list[tuple[Markup, Markup]]:
        """The row and the view of each of the first cases."""
        shown, size = [], 0
        for _, row, view in self._render(self.entries[:PAGE], None):
            shown.append((Markup(row), Markup(view)))
            if (size := size + len(view)) > PLAIN_SIZE:
                break
        return shown

    def sets(self) -> dict[str, list[tuple[str, list[int]]]]:
        """The rows that each name selects, by the parameter of the address that takes it."""
        rows = {entry.case.id: row for row, entry in enumerate(self.entries)}
        tags = defaultdict(list)
        for entry in self.entries:
            for tag in entry.case.tags:
                tags[tag].append(entry.case.id)
        by_parameter: dict[str, Groups] = {"show": self.filters, "tag": tags, "group": self._groups}
        return {
            parameter: [(name, [rows[case_id] for case_id in ids if case_id in rows]) for name, ids in named.items()]
            for parameter, named in by_parameter.items()
        }

    def chunks(self) -> Iterator[Markup]:
        """Each chunk's JSON for the page: its rows, and the first chunk's views. The other views go to files.

        Secrets were hidden as the HTML was made, and searching it all again would be slow.
        """
        for stale in filter(_is_chunk, (self.folder / CHUNKS).glob("cases-*.js")):
            stale.unlink(missing_ok=True)
        shared: dict[str, int] = {}
        rendered = self._render(self.entries, shared)
        number = 0
        while True:
            rows, views = _take(rendered, shared, CHUNK_SIZE if number else INLINE_SIZE)
            if not rows:
                return
            texts = encode_exactly(list(map(SECRETS.hide, shared)))
            pieces = (b'{"shared":', texts, b',"cases":[', views, b"]}")
            if number:
                file = f"{CHUNKS}/cases-{number}.js"
                _write_chunk(self.folder / file, pieces)
            where = {"file": file} if number else {"views": Raw(b"".join(pieces))}
            yield in_script(encode_exactly({"rows": rows} | where))
            shared.clear()
            del rows, views, pieces, where
            number += 1

    def _render(self, entries: list[_GridRow], shared: dict[str, int] | None) -> Iterator[tuple[_GridRow, str, str]]:
        with ExitStack() as stack:
            readers = [stack.enter_context(_cell_reader(column, shared)) for column in self.columns]
            for entry in entries:
                case, anchor = entry.case, f"case={fragment(entry.case.id)}"
                cells = [read(case) for read in readers]
                row = row_html(case, anchor, cells, with_expected=self.with_expected, with_scores=self._with_scores)
                yield entry, row, case_html(case, anchor, cells, self._display)


def _is_chunk(path: Path) -> bool:
    with reading(path), path.open("rb") as file:
        return file.read(len(_CHUNK_START)) == _CHUNK_START


def _write_chunk(path: Path, pieces: Sequence[bytes]) -> None:
    if path.exists():  # ours were deleted first
        raise InputError(Problem(str(path), "a file is already here that evalrunner did not write", "move that file"))
    write_file(path, (_CHUNK_START, *pieces, b";\n"))


@contextmanager
def _cell_reader(column: Column, shared: dict[str, int] | None) -> Iterator[Callable[[Case], GridCell]]:
    run, variant, label, context = column.run, column.variant, html(column.label), RenderContext(column.root, shared)
    form = OutputForm.of(next((each.app for each in run.manifest.variants if each.id == variant), {}))

    def read(case: Case) -> GridCell:
        trials = run.trials_of(variant, case)
        transcripts = [transcript_of((variant, case.id, n)) for n in range(len(trials))]
        return GridCell(label, trials, transcripts, context, form)

    with run.transcript_reader(Transcript) as transcript_of:
        yield read


def _take(rendered: Iterator[tuple[_GridRow, str, str]], shared: dict[str, int], room: int) -> tuple[list[Raw], bytes]:
    """The rows and the views of the next cases, until they and the texts that they share fill `room`.

    Each is JSON at once, since as text it may take four times the memory.
    """
    rows, views, counted = [], [], 0
    for entry, row, view in rendered:
        name = SECRETS.hide(entry.case.id)
        rows.append(Raw(encode_exactly((name, entry.position, entry.gap, entry.cost, entry.latency, row))))
        views.append(encode_exactly((name, view)))
        room -= len(view)
        if len(shared) > counted:
            room -= sum(map(len, islice(reversed(shared), len(shared) - counted)))
            counted = len(shared)
        if room <= 0 or len(rows) == CHUNK_CASES:
            break
    return rows, b",".join(views)
