import json
import shutil
import subprocess
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "evals/inbox-routing"
FIX_ALL = "add('boats clocks drums')"


def decisions(summary):
    return [entry["decision"] for entry in summary["rounds"]]


def test_the_keyless_example_really_climbs(tmp_path, evalrunner):
    example = shutil.copytree(EXAMPLE, tmp_path / "example", ignore=shutil.ignore_patterns("*.ledger.json", "reports"))
    bare = "".join(line.split(":")[0] + ":\n" for line in (example / "intents.txt").read_text().splitlines())
    (example / "intents.txt").write_text(bare)

    result = evalrunner("hillclimb", example / "hillclimb.yaml", "--json")

    summary = json.loads(result.stdout)
    assert (result.exit_code, summary["verdict"], summary["gain"]["on"]) == (0, "merge", "final")
    assert summary["baseline"]["score"] < 0.72 < summary["best"]["score"]
    assert summary["gain"]["ci"][0] > 0.03
    assert (example / "intents.txt").read_text() != bare
    assert "merge" in Path("reports/index.html").read_text(encoding="utf-8").lower()


def test_the_other_examples_are_valid_and_say_what_their_budget_allows(evalrunner, tmp_path):
    example = shutil.copytree(EXAMPLE, tmp_path / "example", ignore=shutil.ignore_patterns("*.ledger.json", "reports"))

    assert "max_trials: 3,000 allows" in evalrunner("check", example / "hillclimb-claude.yaml").stdout
    assert "budget_usd: $15.00 allows" in evalrunner("check", example / "hillclimb-cost.yaml").stdout
    assert not list(example.rglob("*.ledger.json"))


def test_the_forecast_counts_cases_left_out_and_blames_an_unknown_cost_on_the_price(project, evalrunner):
    local = {"app": {"type": "openai", "base_url": "http://127.0.0.1:8080/v1", "system": {"file": "prompt.md"}}}
    project.set_up(eval=local | {"models": ["local"]}, split={"train": 10, "test": 10}, max_trials=500)

    said = evalrunner("check", project.folder / "hillclimb.yaml").stdout

    assert "10 train cases, 10 test; the split leaves out" in said
    assert "no price for local" in said


def test_a_real_gain_is_merged_and_the_rest_reverted(project):
    project.set_up("add('boats')", "add('polish')", "open('prompt.md', 'w').write('drums')", "add('clocks drums')")
    before = project.read("prompt.md")

    summary = project.climb()

    assert decisions(summary) == ["kept", "reverted", "reverted", "kept"]
    broke = project.briefings[-1]["history"][-1]["broke"]
    assert len(broke) == 3 and all(row["output"] != row["expected"] in ("apples", "boats") for row in broke)
    assert all(row["input"] in [case["input"] for case in project.briefings[-1]["train"]] for row in broke)
    assert (summary["verdict"], summary["verdict_reason"]) == ("merge", "improved")
    assert (summary["baseline"]["score"], summary["best"]["score"], summary["gain"]["difference"]) == (0.25, 1, 0.75)
    assert summary["trials"] == len(project.calls)
    assert summary["cost_usd"] is None
    assert project.read("prompt.md") == "apples\nboats\nclocks drums\n"
    subprocess.run(["git", "apply", "-R", project.out / "best.patch"], cwd=project.folder, check=True)
    assert project.read("prompt.md") == before

    calls = len(project.calls)
    assert project.climb()["verdict"] == "merge"  # finished: nothing is bought, and an undone merge stays undone
    assert (len(project.calls), project.read("prompt.md")) == (calls, before)


def test_a_gain_too_small_to_confirm_is_written_only_on_request(project):
    project.set_up("add('boats')")

    summary = project.climb()

    assert (decisions(summary), summary["verdict"], summary["verdict_reason"]) == (
        ["kept"],
        "do_not_merge",
        "too_few_cases",
    )
    assert project.read("prompt.md") == "apples\n"
    assert project.climb("--apply")["applied"]
    assert project.read("prompt.md") == "apples\nboats\n"


def test_guards_reject_a_patch_unrun_and_tell_the_proposer_why(project):
    project.set_up(
        "add(briefing['train'][1]['input'])",
        "add('boats', 'app.py')",
        "add('boats ' * 50)",
        "add('see cases.jsonl')",
        "os.remove('prompt.md')",
        "add('boats', 'app.py')",
        "",
        "raise AssertionError",
        guardrails={"size": 8},
    )

    summary = project.climb()

    expected = ["pastes the input", "outside the targets", "size", "holds the answers", "deletes"]
    told = [entry["reason"] for entry in project.briefings[-1]["history"]]
    assert all(phrase in reason for phrase, reason in zip([*expected, "repeats round 2"], told, strict=True)), told
    assert decisions(summary) == ["rejected"] * 7
    assert "nothing new twice in a row" in summary["stopped"]
    assert (summary["verdict"], summary["verdict_reason"], len(project.calls)) == ("do_not_merge", "no_gain", 40)


def test_a_proposer_learns_nothing_of_held_out_cases(project):
    # Round 1 fixes one train case by a word of its own, which is overfitting but too short to be a paste.
    overfit = "add(next(row['input'].split()[1] for row in briefing['train'] if not row['score']))"
    project.set_up(overfit, FIX_ALL)
    app = project.read("app.py").replace("topic in RULES", "topic in RULES or input.split()[1] in RULES")
    project.write("project/app.py", app)

    summary = project.climb()

    assert "test did not confirm the gain" in summary["rounds"][0]["reason"]
    last, split = project.briefings[-1], project.split()
    assert [row["case_id"] for row in last["train"]] == split["train"]
    assert not any(
        f'"{case_id}"' in json.dumps(last) or f"q{case_id[1:]}a" in json.dumps(last) for case_id in split["test"]
    )
    assert "test" not in json.dumps(last["history"])
    assert any("no sandbox" in caveat for caveat in summary["caveats"])


def test_a_stall_is_triaged_and_only_real_failures_stay_in_the_briefing(project):
    triage = """
rows = [row for row in briefing['train'] if row['expected'] == 'drums']
print('Here:', json.dumps([{'case_id': row['case_id'], 'cause': 'Grader fault', 'note': 'odd'} for row in rows]))
"""
    project.set_up("add('a')", "add('b')", "add('c')", "add('boats')", triage=triage)

    result = project.run("--json")

    summary = json.loads(result.stdout)
    assert [briefing["task"] for briefing in project.briefings] == ["triage", *["propose"] * 3, "triage", "propose"]
    # The check before round one warns at once, and hides nothing.
    assert "may not be the app's fault (grader fault: 6)" in result.stderr.partition("round 1:")[0]
    doubted = [row for row in project.briefings[1]["train"] if row["expected"] == "drums"]
    assert [row["triage"]["cause"] for row in doubted] == ["grader_fault"] * 6
    assert {row["expected"] for row in project.briefings[-1]["train"]} == {"apples", "boats", "clocks"}
    assert {finding["cause"] for finding in summary["triage"]} == {"grader_fault"}
    assert summary["rounds"][-1]["train"] == 0.5  # no case left the score
    assert "grader fault" in (project.out / "summary.md").read_text(encoding="utf-8")


def test_a_second_climb_never_holds_out_what_a_proposer_has_seen(project):
    project.set_up("add('boats')").climb()
    first = project.split()
    project.set_up("add('clocks')", split={"seed": 7})

    project.climb(out=project.logs / "second")

    second = project.split(project.logs / "second")
    assert set(first["train"]) <= set(second["train"])
    assert (first["earlier_looks"], second["earlier_looks"]) == (0, 2)


def test_a_file_that_the_user_changed_meanwhile_is_not_overwritten(project):
    project.set_up(f"{FIX_ALL}; Path({str(project.folder / 'prompt.md')!r}).write_text('mine')")

    summary = project.climb()

    assert (summary["verdict"], summary["applied"], summary["conflicts"]) == ("merge", False, ["prompt.md"])
    assert summary["baseline"]["score"] == 0.25  # the verdict still ran the baseline as it was
    assert project.read("prompt.md") == "mine"


def test_each_patch_is_shown_for_approval_and_line_ends_survive(project):
    project.set_up("add('boats')", FIX_ALL)
    project.write("project/prompt.md", b"apples\r\n")

    result = project.run("--approve", input="n\ny\n")

    assert "+boats" in result.stderr and "round 1: rejected: the owner declined it" in result.stderr
    assert not (project.out / "runs/round-01").exists()
    assert project.read("prompt.md") == "apples\r\nboats clocks drums\r\n"
    assert "Merge: the gain is +75.0 points" in result.stdout


def test_check_warns_of_what_would_stop_the_climb(project, evalrunner):
    project.set_up(targets=[{"file": "app.py"}], proposer={"type": "claude", "model": "claude-opus-5-6"})

    said = evalrunner("check", project.folder / "hillclimb.yaml").stdout

    assert "app.py is code" in said and "hillclimb would stop here" in said and "ANTHROPIC_API_KEY" in said


def test_code_needs_an_explicit_setting_and_a_patch_that_does_not_load_is_rejected(project):
    steps = "add('def broken(:', 'app.py')", "add('RULES += \"boats clocks drums\".split()', 'app.py')"
    project.set_up(*steps, targets=[{"file": "app.py"}])

    assert "approve: never" in project.refusal()
    summary = project.climb("--no-approve")

    assert (decisions(summary), summary["verdict"]) == (["rejected", "kept"], "merge")
    assert "SyntaxError" in summary["rounds"][0]["reason"]


def test_a_patch_cannot_look_the_answers_up(project):
    search = "[word for p in Path(__file__).parent.glob('*.jsonl') for word in p.read_text().split(chr(34))]"
    cheats = (f"RULES += {search}", "raise ValueError(Path(__file__).with_name('eval' + '.yaml').read_text())")
    project.set_up(*(f"add({cheat!r}, 'app.py')" for cheat in cheats), targets=[{"file": "app.py"}], approve="never")

    summary = project.climb()

    assert (summary["rounds"][0]["train_gain"], summary["verdict"]) == (0, "do_not_merge")
    assert "FileNotFoundError" in summary["rounds"][1]["reason"]


def test_an_app_that_always_opens_the_case_file_leaves_no_case_to_hold_out(project):
    project.set_up(FIX_ALL)
    project.write("project/app.py", project.read("app.py") + "Path(__file__).with_name('cases.jsonl').read_text()\n")

    assert "the app reads cases.jsonl, which has the input of 40 cases" in project.refusal()


def test_max_trials_keeps_back_enough_for_the_verdict(project):
    # The app reports no cost, so `max_trials` must take the place of the eval's budget.
    project.set_up("add('boats clocks')", "add('drums')", eval={"limits": {"budget_usd": 1}}, max_trials=170)

    summary = project.climb()

    assert (decisions(summary), summary["trials"], summary["gain"]["difference"]) == (["kept"], 144, 0.5)
    assert "max_trials" in summary["stopped"]


def test_a_budget_needs_an_app_that_reports_its_cost(project):
    assert "set `app.cost_usd`" in project.set_up(FIX_ALL, budget_usd=5).refusal()
    assert len(project.calls) == 1


@pytest.mark.parametrize(
    ("error", "said"), [("ConnectionError", "40 of the baseline's 40 trials had errors"), ("KeyError", "KeyError")]
)
def test_a_broken_baseline_stops_the_climb_until_it_works(project, error, said):
    project.set_up(FIX_ALL)
    fault = f"    if not Path({str(project.logs / 'up')!r}).exists():\n        raise {error}\n    topic ="
    project.write("project/app.py", project.read("app.py").replace("    topic =", fault))

    result = project.run()
    assert (result.exit_code, project.briefings) == (3, [])
    assert said in result.stderr

    (project.logs / "up").touch()
    assert project.climb()["verdict"] == "merge"


def test_an_edit_that_claude_code_denied_and_a_name_that_a_mac_would_confuse_are_shown(project):
    def ending(tool, **given):
        denials = [{"tool_name": tool, "tool_input": given}]
        result = {"type": "result", "subtype": "success", "result": "Done.", "permission_denials": denials}
        return f"print(json.dumps({result!r}))"

    steps = [ending("Edit", file_path="prompt.md"), "open('PROMPT.md', 'w').write('x'); " + ending("WebFetch")]
    settings = {"triage": ending("WebFetch"), "targets": [{"file": "*.md"}], "proposer": {"output": "claude-code"}}
    stopped = project.set_up(steps[0], **settings).run()
    shown = str(project.set_up(steps[1], **settings).climb("--allow-changes")["rounds"])

    assert (stopped.exit_code, "Claude Code denied its own edit of prompt.md" in stopped.stderr) == (3, True)
    assert "denied calls to: WebFetch" in shown
    assert "it adds PROMPT.md, which on a Mac is the same file" in shown


def test_what_claude_code_says_it_spent_is_counted(project):
    result = {"type": "result", "subtype": "success", "result": "Boats were missing.", "total_cost_usd": 0.4}
    step = f"add('boats'); print(json.dumps({result!r}))"
    free = {"app": {"type": "python", "function": "app.py:answer", "cost_usd": 0}}
    triage = f"print(json.dumps({result | {'result': '[]', 'total_cost_usd': 0.1}!r}))"
    project.set_up(step, "add('x')", triage=triage, eval=free, proposer={"output": "claude-code"}, budget_usd=0.85)

    summary = project.climb()

    assert [entry["rationale"] for entry in summary["rounds"]] == ["Boats were missing."]
    assert (summary["proposer_cost_usd"], "budget_usd" in summary["stopped"]) == (pytest.approx(0.6), True)


def test_a_failure_s_cost_counts_in_a_climb_as_it_does_in_a_run(project):
    project.set_up(eval={"repeats": 2}, budget_usd=100)
    project.write("project/app.py", """
        from pathlib import Path
        from evalrunner import Reply

        Path(__file__).with_name("prompt.md").read_text()
        seen = set()

        def answer(input):
            if input.startswith("drums") and input not in seen:
                seen.add(input)
                return Reply(error="gave up", cost_usd=0.09)
            return Reply("apples", cost_usd=0.01)
    """)  # fmt: skip

    climb = project.climb()

    run = json.loads((project.out / "runs/baseline/summary.json").read_bytes())
    assert climb["start"]["cost_usd_per_case"] == pytest.approx(run["variants"][0]["cost_usd_per_case"])
    assert climb["baseline"]["cost_usd_per_case"] > 0.02
