"""`--from`, and the ledger that keeps one climb honest about another."""

import json
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from evalrunner import hillclimb
from evalrunner.climb.decisions import cases_to_add, decide, share_of_alpha
from evalrunner.climb.goal import Goal
from evalrunner.climb.records import Rules
from evalrunner.records import Trial
from evalrunner.stats import grouped_interval, paired_interval
from tests.climb.conftest import toy_cases
from tests.store import samples


def new_case(name, topic="boats", **fields):
    return {"id": name, "input": f"{topic} {name}x {name}y {name}z", "expected": topic} | fields


def test_too_few_cases_says_how_to_go_on_and_that_gives_a_verdict_on_the_new_cases(project, evalrunner):
    project.set_up("add('boats')", split={"group": "customer"})
    cases = [case | {"customer": case["id"]} for case in toy_cases(24)]
    project.write("project/cases.jsonl", cases)
    printed = project.run()
    first, before = json.loads((project.out / "summary.json").read_bytes()), project.split()
    wanted = first["cases_to_add"]
    assert first["verdict_reason"] == "too_few_cases"
    for text in (printed.output, *((project.out / name).read_text("utf-8") for name in ("index.html", "summary.md"))):
        assert f"about {wanted} new cases" in text and "--rounds 0" in text
    command = shlex.split(next(line for line in printed.output.splitlines() if "--from" in line))

    calls = len(project.calls)
    too_soon = evalrunner(*command[command.index("hillclimb") :])
    assert (too_soon.exit_code, len(project.calls)) == (2, calls) and f"about {wanted} new cases" in too_soon.stderr

    by_id = {case["id"]: case for case in cases}
    seen, deleted, tested = by_id[before["train"][0]], by_id[before["train"][-1]], by_id[before["test"][0]]
    added = [new_case(f"n{n}", ["boats", "apples", "drums"][n % 3]) for n in range(wanted)]
    related = [
        new_case("same-customer", customer=seen["customer"]),
        new_case("copy") | {"input": deleted["input"].upper() + "!"},
        new_case("promoted", tags=["regression"], reason="Failed in live on 2027-01-01 (exact: no)"),
    ]
    kept = [case for case in cases if case is not deleted]
    project.write("project/cases.jsonl", [*kept, *added, *related, new_case("mate", customer=tested["customer"])])
    project.write("project/prompt.md", "# Topics\n\napples\n")  # an edit that the earlier change still fits on
    asked = len(project.briefings)

    result = evalrunner(*command[command.index("hillclimb") :], "--out", "second", "--json")

    second, split = json.loads(result.stdout), project.split(Path("second"))
    assert split["final"] == [case["id"] for case in added]
    assert set(split["train"]) == {*before["train"], *(case["id"] for case in related)} - {deleted["id"]}
    assert split["test"] == [*before["test"], "mate"]
    assert (second["verdict"], second["gain"]["on"], len(project.briefings)) == ("merge", "final", asked)
    assert second["gain"]["alpha"] == pytest.approx(0.0025)
    assert "too_noisy" in printed.output and "too_noisy" not in result.output  # it would contradict the advice
    assert project.read("prompt.md") == "# Topics\n\napples\nboats\n"

    calls = len(project.calls)
    refused = project.run("--from", "second", "--rounds", 0, out="third")
    assert (refused.exit_code, len(project.calls)) == (2, calls) and "in your files already" in refused.stderr
    project.write("project/propose.py", project.read("propose.py").replace("boats", "drums"))
    third = project.climb("--from", "second", out="third")
    history = project.briefings[-1]["history"]
    assert [row["earlier"] for row in history] == [True] and "Added boats" in history[0]["rationale"]
    assert (third["gain"]["earlier_verdicts"], third["verdict"], third["patch"].count("+drums")) == (0, "merge", 1)


def test_each_verdict_raises_the_bar_whichever_climb_it_goes_on_from_and_a_stop_changes_nothing(project, monkeypatch):
    project.set_up("add('boats')", "add('pears')", rounds=1)
    project.write("project/cases.jsonl", toy_cases(16))
    project.climb()
    project.write("project/cases.jsonl", toy_cases(19))
    file = project.folder / "hillclimb.yaml"

    second = hillclimb(file, from_=project.out, rounds=1, out="second").summary
    assert [entry["kind"] for entry in second["rounds"]] == ["earlier", "patch"]
    assert (second["split"]["final"], second["gain"]["cases"]) == (3, second["split"]["test"] + 3)

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("evalrunner.climb.loop.decide", interrupt)
        assert project.run("--from", project.out, "--rounds", 0, out="third").exit_code == 130
    assert "did not go on from" in project.run("--from", "second", out="third").stderr
    calls = len(project.calls)
    third = project.climb(out="third")
    assert (len(project.calls), len(third["rounds"])) == (calls, 1)

    shutil.rmtree(project.folder / "climbs.ledger")
    project.write("project/app.py", project.read("app.py") + "# fixed\n")
    fourth = project.climb("--from", "second", "--rounds", 0, out="fourth")
    assert [each["gain"]["earlier_verdicts"] for each in (second, third, fourth)] == [1, 2, 2]
    assert third["gain"]["alpha"] <= 0.025 / 30 and fourth["split"]["final"] == 0
    assert sum(0.025 * share_of_alpha(n) for n in range(1000)) <= 0.03

    calls = len(project.calls)
    project.write("project/prompt.md", "apples and clocks\n")
    assert "does not fit on top of your edits" in project.run("--from", "second", out="no").stderr
    project.write("project/other.md", "")
    project.write("project/hillclimb.yaml", project.read("hillclimb.yaml").replace("prompt.md", "other.md"))
    assert "prompt.md, which is not a target now" in project.run("--from", "second", out="no").stderr
    assert "needs a climb that has started" in project.run("--from", project.folder, out="no").stderr
    assert "name an earlier climb" in project.run("--rounds", 0, out="no").stderr
    assert len(project.calls) == calls and not Path("no").exists()


def test_a_candidate_that_missed_a_floor_gets_no_second_try_at_it(project):
    project.set_up("add('boats clocks drums')", guardrails={"metrics": {"exact": 0.99}})
    project.write("project/cases.jsonl", toy_cases(20))
    unlucky = project.logs / "unlucky"
    unlucky.touch()
    is_first_try = f"open({str(project.logs / 'calls')!r}).read().count('4 ' + input) < 2"
    lucky = f"not os.path.exists({str(unlucky)!r}) or {is_first_try}"
    app = project.read("app.py").replace("if topic in RULES", f"if topic in RULES and ({lucky})")
    project.write("project/app.py", f"import os\n{app}")
    assert project.climb()["verdict_reason"] == "guardrail"
    unlucky.unlink()

    assert "nothing has changed since" in project.run("--from", project.out, "--rounds", 0, out="no").stderr
    again = project.climb("--from", project.out, out="again")
    assert (again["best"]["score"], again["verdict_reason"]) == (1, "guardrail")


def test_it_goes_on_from_a_released_climb_whose_ledger_still_counts_after_a_rename(tmp_path, evalrunner, api):
    api.reply = samples.reply
    shutil.copytree(samples.FORMAT_1, tmp_path, dirs_exist_ok=True)
    (entry,) = json.loads(Path("project/sorting.ledger.json").read_bytes())["climbs"].values()
    for name, (old, _) in json.loads(Path("climb/files/changes.json").read_bytes()).items():
        Path("project", name).write_bytes(old.encode())
    Path("project/sorting.yaml").rename("project/renamed.yaml")
    config = Path("project/hillclimb.yaml")
    config.write_bytes(config.read_bytes().replace(b"sorting.yaml", b"renamed.yaml"))

    result = evalrunner("hillclimb", config, "--from", "climb", "--rounds", 0, "--out", "next", "--json")

    assert result.exit_code == 0, result.stderr
    summary, split = json.loads(result.stdout), json.loads(Path("next/split.json").read_bytes())
    assert summary["patch"] == json.loads(Path("climb/summary.json").read_bytes())["patch"]
    assert (set(split["train"]), split["earlier_looks"]) == (entry["exposed"].keys(), entry["looks"])
    assert summary["gain"]["earlier_verdicts"] == 1


@pytest.mark.parametrize("in_git", [False, True])
def test_the_ledger_follows_the_cases_to_another_eval(project, in_git):
    project.set_up("add('pears')", eval={"cases": [{"file": "../data/cases.jsonl"}]}, root="..")
    project.write("data/cases.jsonl", cases := toy_cases(12))
    project.write("data/accounts.ledger.json", [1, 2])
    if in_git:
        subprocess.run(["git", "init", "-q"], check=True)
    project.climb()
    shutil.copytree(project.folder, "a/b", ignore=shutil.ignore_patterns("climbs.ledger"))
    project.write("a/b/eval.yaml", project.read("eval.yaml").replace("../data", "../../data"))
    project.write("a/b/hillclimb.yaml", project.read("hillclimb.yaml").replace("root: ..", "root: ../.."))
    project.write("data/cases.jsonl", [case | {"id": f"c{11 - n}"} for n, case in enumerate(cases)])

    result = project.evalrunner("hillclimb", "a/b/hillclimb.yaml", "--out", "other")

    assert result.exit_code == 0, result.stderr
    split = project.split(Path("other"))
    assert set(split["train"]) == {f"c{11 - int(name[1:])}" for name in project.split()["train"]}
    assert (split["exposed"], Path("data/climbs.ledger").exists()) == (7, not in_git)


def test_a_saving_on_the_rewordings_of_two_questions_does_not_make_a_merge():
    def costing(cost_of):
        return {str(n): [Trial("default", str(n), 0, "graded", 1.0, cost_usd=cost_of(n))] for n in range(400)}

    before, after = costing(lambda n: 1.0), costing(lambda n: 0.1 if n < 30 else 1.0)
    groups = [[str(n) for n in range(start, start + 15)] for start in (0, 15)]

    alone, grouped = (
        decide(Rules(objective="cost", goal=Goal(groups=each)), after, before, 0) for each in ([], groups)
    )

    assert (alone.reason, grouped.reason) == ("improved", "no_gain")
    assert grouped.multiple.mean == pytest.approx(alone.multiple.mean) and grouped.multiple.high > 1


def test_an_unlucky_verdict_on_a_saving_asks_for_no_more_cases_than_a_lucky_one():
    def failing(cases):
        return {str(n): [Trial("default", str(n), 0, "graded", float(n not in cases))] for n in range(50)}

    rules, before = Rules(objective="cost"), failing(range(3))

    unlucky = cases_to_add(rules, failing(range(3, 8)), before, 1)

    assert unlucky == cases_to_add(rules, before, failing(range(3, 8)), 1)


def test_rewordings_of_two_questions_do_not_make_a_merge(project):
    project.set_up("add('boats')", split={"group": "question"})
    project.write("project/cases.jsonl", [case | {"question": n % 20} for n, case in enumerate(toy_cases(120))])

    summary = project.climb()

    assert len(summary["gain"]["fixed"]) == 12 and paired_interval([1] * 12 + [0] * 36).low > 0.1
    assert summary["verdict_reason"] == "too_few_cases"
    assert summary["gain"]["ci"] == pytest.approx(paired_interval([1] * 2 + [0] * 6)[1:])
    assert summary["metrics"]["exact"]["ci"] == pytest.approx(summary["gain"]["ci"])
    assert "48 cases are 8 groups" in " ".join(summary["caveats"])
    assert grouped_interval([[1] * 25] * 2 + [[0]] * 50).low < 0  # nor do two large groups among single cases
