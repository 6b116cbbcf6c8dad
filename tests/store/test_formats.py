"""Format 1 stays readable, and the schemas describe all that is written."""

import json
import shutil
import tempfile
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from evalrunner.schema_files import schema
from tests.store import samples

UNFINISHED = samples.FORMAT_1.with_name("format-1-unfinished")
SCHEMAS = {
    "**/run.json": ("run", ""),
    "**/cases.jsonl": ("case", ""),
    "**/transcripts.jsonl": ("transcript", ""),
    "**/results.jsonl": ("result", ""),
    "climb/climb.json": ("climb", "manifest"),
    "climb/split.json": ("climb", "split"),
    "climb/rounds.jsonl": ("climb", "round"),
    "climb/proposals.jsonl": ("climb", "proposal"),
    "climb/triage.jsonl": ("climb", "triage"),
    "climb/stop.jsonl": ("climb", "stop"),
    "climb/summary.json": ("climb", "summary"),
    "project/**/*.ledger.json": ("climb", "ledger"),
}


def closed(part):
    """The schema, allowing no field that it does not describe."""
    if not isinstance(part, dict):
        return part
    assert all("description" in field for field in part.get("properties", {}).values()), part
    return {key: closed(value) for key, value in part.items()} | (
        {"additionalProperties": False} if "properties" in part else {}
    )


def assert_conforms(folder, adapt=dict, schemas=SCHEMAS):
    for pattern, (name, part) in schemas.items():
        validator = Draft202012Validator(adapt(schema(name)) | ({"$ref": f"#/$defs/{part}"} if part else {}))
        paths = list(folder.glob(pattern))
        assert paths, pattern
        for path in paths:
            for text in path.read_bytes().splitlines() if path.suffix == ".jsonl" else [path.read_bytes()]:
                validator.validate(json.loads(text))


def assert_no_machine_path(folder):
    places = (str(folder), tempfile.gettempdir() + "/", str(Path(__file__).parents[2]))
    for path in filter(Path.is_file, folder.rglob("*")):
        assert not any(place in path.read_text(encoding="utf-8") for place in places), path


def test_what_is_written_today_conforms_and_holds_no_machine_path(tmp_path):
    shutil.copytree(samples.FORMAT_1 / "project", "project", ignore=shutil.ignore_patterns("*.ledger.json"))

    samples.make(tmp_path)

    assert_conforms(tmp_path, closed, SCHEMAS | {"**/calls.jsonl": ("call", "")})
    assert_no_machine_path(tmp_path)


def test_format_1_conforms_and_holds_no_machine_path():
    assert_conforms(samples.FORMAT_1)
    assert_no_machine_path(samples.FORMAT_1)


@pytest.fixture
def printed(api, evalrunner, tmp_path):
    """What a command prints with --json, in a copy of format-1/."""
    shutil.copytree(samples.FORMAT_1, tmp_path, dirs_exist_ok=True)
    api.reply = samples.reply
    return lambda command: json.loads(evalrunner(*command.split(), "--json").stdout)


def test_a_run_of_format_1_is_reported_compared_and_regraded(printed, api):
    for summary in printed("report run"), printed("regrade run --out again"):
        (variant,) = summary["variants"]
        assert variant["score"] == pytest.approx(2 / 3)
        assert [variant["trials"][name] for name in ("planned", "graded", "passed", "errored")] == [6, 4, 2, 2]

    assert {body["model"] for body in api.requests} == {"claude-opus-5-6"}
    assert printed("compare run run")["difference"] == 0
    assert "find_order" in Path("run/index.html").read_text(encoding="utf-8")


def test_a_climb_of_format_1_is_reported_and_its_runs_compared_and_regraded(printed):
    summary = printed("report climb")
    comparison = printed("compare climb/runs/verdict-baseline climb/runs/verdict-best")

    assert summary["rounds"][0]["decision"] == "kept"
    assert "boats clocks" in Path("climb/index.html").read_text(encoding="utf-8")
    assert comparison["difference"] == pytest.approx(summary["gain"]["difference"])
    assert printed("regrade climb/runs/baseline")["variants"][0]["score"] == 0.25


def test_a_run_of_format_1_is_resumed(printed, api):
    api.reply = lambda body: "cancelled" if body["model"] == "claude-haiku-5-5" else samples.reply(body)

    (variant,) = printed("run project/eval.yaml --out run")["variants"]

    assert [variant["trials"][name] for name in ("graded", "passed", "errored")] == [6, 4, 0]
    assert sum(body["model"] == "claude-haiku-5-5" for body in api.requests) == 2


def test_an_unfinished_climb_of_format_1_is_finished_and_its_ledger_kept(printed):
    shutil.rmtree("climb")
    shutil.copytree(UNFINISHED, ".", dirs_exist_ok=True)
    ledger, first_round = Path("project/sorting.ledger.json"), Path("climb/rounds.jsonl").read_bytes()
    ((name, before),) = json.loads(ledger.read_bytes())["climbs"].items()

    summary = printed("hillclimb project/hillclimb.yaml --out climb")

    assert [round_["decision"] for round_ in summary["rounds"]][:2] == ["kept", "reverted"]
    assert Path("climb/rounds.jsonl").read_bytes().startswith(first_round)
    assert json.loads(ledger.read_bytes())["climbs"] == {name: before}
    after = json.loads(Path(f"project/climbs.ledger/{name}.ledger.json").read_bytes())["climbs"][name]
    assert (after["judged"], after["looks"]) == (before["judged"], before["looks"] + 1)


def test_an_unfinished_build_of_format_1_is_finished(evalrunner):
    shutil.copytree(UNFINISHED / "built", "built")

    result = evalrunner("build", "built", "--yes")

    assert (result.exit_code, "5 passed, 1 failed" in result.output) == (0, True)
    assert "2027-04-02" in Path("built/eval.yaml").read_text("utf-8")
