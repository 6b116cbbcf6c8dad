"""A suite's page, summary.md, junit.xml and terminal lines.

They are made from each run's own summary and files, in which that eval's secrets are hidden already.
"""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote
from xml.etree import ElementTree

from evalrunner.records import Json
from evalrunner.report import pull_request, wording
from evalrunner.report.comparison import against_findings
from evalrunner.report.next_steps import Step, suite_command
from evalrunner.report.pages import write_page
from evalrunner.report.terminal import print_line, print_table
from evalrunner.report.text import dollars, percent, percent_range
from evalrunner.store import write_file, write_json
from evalrunner.store.runs import SuiteManifest
from evalrunner.wording import count, in_one_line

# The worst comes first. As in one run, a certain failure counts for more than what is unknown.
OUTCOMES = {"failed": ("Failed", "bad"), "incomplete": ("Incomplete", "warn"), "passed": ("Passed", "good")}


class Row(NamedTuple):
    """One eval of the suite."""

    summary: Json

    @property
    def outcome(self) -> str:
        return "incomplete" if self.summary["stopped"] else str(self.summary["outcome"])

    @property
    def status(self) -> tuple[str, str]:
        """Words and tone. An eval with no gate has passed nothing."""
        is_checked = self.summary["gates"] or self.summary.get("comparison")
        return ("No gate", "") if self.outcome == "passed" and not is_checked else OUTCOMES[self.outcome]

    @property
    def cost_usd(self) -> float | None:
        measures = (wording.COST, wording.JUDGE_COST, wording.USER_COST)
        costs = [measure.read(variant) for variant in self.summary["variants"] for measure in measures]
        return None if None in costs else sum(filter(None, costs))

    @property
    def findings(self) -> list[tuple[str, str, str]]:
        """The label, tone and text of all that keeps it from a plain pass, and of a comparison with a ref."""
        summary = pull_request.to_post(self.summary)
        found = [("Stopped early", "warn", in_one_line(summary["stopped"]))] if summary["stopped"] else []
        for gate in (gate for gate in summary["gates"] if gate["verdict"] != "pass"):
            words, tone = wording.GATE_VERDICTS[gate["verdict"]]
            found.append((f"Gate {gate['gate']} {words.lower()}", tone, wording.about_variant(gate)))
        found += [(label, "warn", meaning) for label, meaning in wording.marks(summary).items()]
        errors = (items[0] for items in wording.by_cause(summary["diagnostics"]) if items[0]["severity"] == "error")
        found += [(item["code"], "bad", wording.about_variant(item)) for item in errors]
        return found + against_findings(summary)


def suite_summary(suite: SuiteManifest, summaries: list[Json]) -> Json:
    evals = [summary | {"folder": name} for name, summary in zip(suite.runs, summaries, strict=True)]
    outcomes = {Row(summary).outcome for summary in evals}
    outcome = next(filter(outcomes.__contains__, OUTCOMES))
    return {"outcome": outcome, "evals": evals, "left_out": suite.left_out, "removed": suite.removed}


def _rows(summary: Json) -> list[Row]:
    return sorted(map(Row, summary["evals"]), key=lambda row: list(OUTCOMES).index(row.outcome))


def _headline(summary: Json) -> str:
    """4 evals: 1 failed, 2 passed, 1 with no gate; 1 eval removed"""
    rows = _rows(summary)
    removed = f"; {count(len(summary['removed']), 'eval')} removed" if summary["removed"] else ""
    tally = Counter(row.status[0].lower().replace("no gate", "with no gate") for row in rows)
    return f"{count(len(rows), 'eval')}: {', '.join(f'{n:,} {words}' for words, n in tally.items())}{removed}"


def _table(rows: list[Row]) -> tuple[list[str], list[list[str]]]:
    cells = []
    for row in rows:
        best, name = wording.leader(row.summary), row.summary["name"]
        name += f" (highest: {wording.variant_label(best['id'])})" if len(row.summary["variants"]) > 1 else ""
        score = [percent(best["score"]), percent_range(best["ci"])]
        cells.append([name, row.status[0], *score, wording.tally(best), dollars(row.cost_usd)])
    return ["Eval", "Result", "Score", "95% interval", "Trials", "Cost"], cells


def _steps(folder: Path, suite: SuiteManifest, rows: list[Row]) -> list[Step]:
    again, steps = suite_command(folder, suite), []
    if any(row.summary["stopped"] or row.outcome == "incomplete" for row in rows):
        reuse: list[str | Path] = ["--reuse", folder / suite.reused_from] if suite.reused_from else []
        steps.append(
            Step("Fix what stopped a run or left trials unscored, and resume", [*again, *reuse, "--out", folder])
        )
    if failed := next((row.summary for row in rows if row.outcome == "failed"), None):
        show: list[str | Path] = ["evalrunner", "show", folder / failed["folder"], "--failing"]
        steps.append(Step(f"Read the failing cases of {failed['name']}", show))
    purpose = "After a change, run again and pay only for what it changed"
    return [*steps, Step(purpose, [*again, "--reuse", folder])]


def suite_markdown(summary: Json, steps: list[Step]) -> str:
    rows, line = _rows(summary), pull_request.line
    findings = (
        pull_request.bullets(line(row.summary["name"]), (pull_request.item(*found) for found in row.findings))
        for row in rows
    )
    return pull_request.document(
        f"### {pull_request.SIGNS[OUTCOMES[summary['outcome']][1]]}{_headline(summary)}",
        pull_request.table(*_table(rows)),
        *findings,
        pull_request.bullets("Left out", (line(f"{name}: {why}") for name, why in summary["left_out"].items())),
        pull_request.next_steps(steps),
    )


def _junit(folder: Path, suite: SuiteManifest) -> Iterator[str]:
    """The test suites of every run, in one file."""
    totals, files = Counter[str](), [folder / name / "junit.xml" for name in suite.runs]
    for file in files:
        with file.open("rb") as stream:
            _, root = next(ElementTree.iterparse(stream, ["start"]))
            totals.update({name: int(root.attrib[name]) for name in ("tests", "failures", "errors")})
    sizes = " ".join(f'{name}="{total}"' for name, total in totals.items())
    yield f'<?xml version="1.0" encoding="UTF-8"?>\n<testsuites name="evalrunner" {sizes}>\n'
    for file in files:
        text = file.read_text(encoding="utf-8")
        yield text[text.index("<testsuite ") : text.rindex("</testsuites>")]
    yield "</testsuites>\n"


def write_suite_report(folder: Path, suite: SuiteManifest, summary: Json) -> list[Step]:
    """Each run's own report must be written first. Returns the next steps."""
    rows = _rows(summary)
    steps = _steps(folder, suite, rows)
    write_json(folder / "summary.json", summary)
    write_file(folder / "summary.md", suite_markdown(summary, steps))
    write_file(folder / "junit.xml", _junit(folder, suite))
    write_page(
        folder / "index.html",
        "suite.html",
        rows=[(row, quote(f"{row.summary['folder']}/index.html")) for row in rows],
        headline=_headline(summary),
        left_out=summary["left_out"],
        steps=steps,
    )
    return steps


def print_suite(summary: Json) -> None:
    rows = _rows(summary)
    print_table(*_table(rows), title=_headline(summary))
    for row in (row for row in rows if row.findings):
        print_line("", f"\n{row.summary['name']}")
        for label, tone, text in row.findings:
            print_line(text, f"  {label}:", tone)
