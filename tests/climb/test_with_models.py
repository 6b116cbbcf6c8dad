"""Claude as the app and as the proposer, against the fake API."""

import json

import pytest

from tests.climb.conftest import toy_cases
from tests.fake_api import Answer, http_error, last_user_text, refusal, system_text, truncated

HAIKU, SONNET, OPUS = "claude-haiku-5-5", "claude-sonnet-5-6", "claude-opus-5-6"
APP = {"app": {"type": "claude", "system": {"file": "prompt.md"}, "max_tokens": 50}, "models": [HAIKU], "limits": {}}
PROPOSER = {"type": "claude", "model": OPUS, "max_tokens": 500}
SMALL = {"train": 8, "test": 16}
COST_EVAL = """\
name: toy   # the app that we ship
cases:
  - file: cases.jsonl
app:
  type: claude
  system: {file: prompt.md}
  max_tokens: 50
graders: [{type: exact}]

models:
  - claude-opus-5-6   # chosen in May
efforts: ["high"]
"""


def patch(new, old="apples", path="prompt.md"):
    return {
        "root_cause": "Topics are missing.",
        "change": "Lists them.",
        "edits": [{"path": path, "old": old, "new": new}],
    }


def follows_the_prompt(body):
    topic = last_user_text(body).split()[0]
    return topic if topic in system_text(body) else "unsure"


def serve(api, *proposals, app=follows_the_prompt, triage=()):
    """Returns the list that the proposer's requests go into."""
    asked = []

    def reply(body):
        if "<failing_cases>" not in last_user_text(body):
            return app(body)
        if "sort every failing case" in system_text(body):
            return {"cases": list(triage)}
        asked.append(body)
        return proposals[min(len(asked), len(proposals)) - 1]

    api.reply = reply
    return asked


@pytest.mark.parametrize("proposer", [PROPOSER, {"type": "openai", "model": "local"}], ids=["claude", "openai"])
def test_a_model_reads_the_train_failures_and_writes_a_patch(project, api, proposer):
    project.set_up(eval=APP, proposer=proposer | {"references": ["policy.md"]}, split=SMALL)
    project.write("project/policy.md", "We sell boats too.")
    asked = serve(api, patch("apples boats clocks drums"))

    summary = project.climb()

    assert (summary["verdict"], summary["rounds"][0]["rationale"]) == ("merge", "Topics are missing. Lists them.")
    assert project.read("prompt.md") == "apples boats clocks drums\n"
    message, split = last_user_text(asked[0]), project.split()
    assert "We sell boats too." in message and "unsure" in message
    assert {f"c{n}" for n in range(40) if f"q{n}a" in message} == set(split["train"])


def test_a_model_is_told_of_the_app_mends_its_paste_and_reads_the_cache(project, api):
    key = "sk-ant-api03-" + "aB3dE5gH7j" * 9
    about = {"description": "Names the topic.", "graders": [{"type": "label"}]}
    project.set_up(eval=about, proposer=PROPOSER | {"references": ["policy.md"]}, rounds=3)
    project.write("project/policy.md", "We sell many things. " * 500)
    quotes = "".join(f"# {case['input']}\n" for case in toy_cases(12))
    project.write("project/app.py", f"{quotes}KEY = {key!r}\n{project.read('app.py')}")
    mend = {"passages": [{"id": "p1", "new": "Ships"}]}
    first = patch("boats clocks\nBoats q1a, q1b q1c\nBoats q1a, q1b q1c")
    second = patch("apples", old="[end of file]")
    asked = serve(api, first, second, patch("drums"), app=lambda body: mend)

    summary = project.climb()

    assert [entry["decision"] for entry in summary["rounds"]][:2] == ["kept", "kept"]
    assert {f"c{n}" for n in range(12)} <= set(project.split()["train"])
    sent = json.dumps(api.requests)
    assert key not in sent and not any(f"q{case_id[1:]}a" in sent for case_id in project.split()["test"])
    (to_mend,) = (text for text in map(last_user_text, api.requests) if "<reason>" in text)
    assert '(\\"Boats q1a, q1b q1c\\")' in to_mend and '"text":"Boats q1a, q1b q1c"' in to_mend and len(to_mend) < 300
    (opening, round_one), (again, round_two) = (
        [part["text"] for part in b["messages"][0]["content"]] for b in asked[:2]
    )
    assert opening == again and "boats clocks\nShips\nShips\n" in round_two
    assert "Ships\napples" in last_user_text(asked[2]) and "globs" not in system_text(asked[0])
    assert all(text in opening for text in ("Names the topic.", "def answer(input):", "is the right label"))
    usages = [usage for body, (_, usage) in zip(api.requests, api.billed, strict=True) if body in asked]
    assert usages[1]["cache_read_input_tokens"] == usages[0]["cache_creation_input_tokens"] > len(opening) / 4
    assert 'expected "boats", 6 of 6 fail\n 6 got "(other)"' in round_one
    history = json.loads(round_two.split("<history>")[1].split("</history>")[0])
    assert (history["fixed"][:3], history["broken"], "diff" in history) == ("12,", "6, such as: 6 apples", False)


def test_words_that_match_a_case_that_the_model_never_saw_are_no_paste(project, api):
    project.set_up(eval=APP, proposer=PROPOSER, split={"train": 32, "test": 8}, rounds=3)
    project.write("project/prompt.md", "apples boats\n")
    written = []

    def reply(body):
        text, is_patch = last_user_text(body), "Write one patch" in system_text(body)
        if "<passages>" in text:
            return {"passages": []}
        if not is_patch:
            return {"cases": []} if "<failing_cases>" in text else follows_the_prompt(body)
        passing = [case["input"] for case in toy_cases() if case["id"] in project.split()["train"]]
        passing = [each for each in passing if each.startswith(("apples", "boats")) and each not in written]
        # Round 1 matches an unseen case, round 2 pastes one that it sees, and round 3 only adds a rule.
        matching = [each for each in passing if (each in text) == bool(written)]
        written.append(matching[0])
        return patch([f"clocks\n{matching[0]}", f"drums\n{matching[0]}", "drums"][len(written) - 1], "[end of file]")

    api.reply = reply

    first, second, third = project.climb()["rounds"]

    assert (first["decision"], second["decision"], third["decision"]) == ("kept", "rejected", "kept")
    assert written[1] in second["reason"] and written[0] not in second["reason"]
    assert sum("<passages>" in last_user_text(body) for body in api.requests) == 1


def test_a_cut_off_or_unusable_reply_is_never_a_candidate(project, api):
    project.set_up(eval=APP, proposer=PROPOSER, split=SMALL)
    whole = json.dumps(patch("apples boats clocks drums"))
    serve(api, truncated(whole), refusal(), patch("boats", old="pears"), "Sure!", patch("x", old="", path="../x.md"))

    summary = project.climb()

    assert [entry["reason"] for entry in summary["rounds"]] == ["it touches ../x.md, which is outside the targets"]
    assert summary["trials"] == 24
    assert summary["proposer_cost_usd"] > 0


def test_a_fatal_error_from_the_proposer_can_be_resumed_and_a_model_triages(project, api):
    project.set_up(eval=APP, proposer=PROPOSER, split=SMALL, rounds=4)
    serve(api, http_error(402))
    assert project.run().exit_code == 3
    failures = [case_id for case_id in project.split()["train"] if int(case_id[1:]) % 4]
    sorted_out = [{"case_id": case_id, "cause": "ambiguous_case", "note": "?"} for case_id in failures]
    serve(api, patch("apples a"), patch("apples b"), patch("apples c"), triage=sorted_out)

    summary = project.climb()

    assert (len(summary["triage"]), summary["stopped"]) == (6, "the triage found no real failure left on train")
    assert summary["trials"] == len(api.requests) - 7


def test_a_candidate_gains_nothing_by_being_cut_off_on_hard_cases(project, api):
    project.set_up(eval=APP, proposer=PROPOSER, split=SMALL)

    def evasive(body):
        answer = follows_the_prompt(body)
        return truncated() if answer == "unsure" and "ramble" in system_text(body) else answer

    serve(api, patch("apples ramble"), app=evasive)

    assert project.climb()["rounds"][0]["train_gain"] == 0


def test_one_budget_covers_app_and_proposer_and_leaves_enough_for_the_verdict(project, api):
    project.set_up(eval=APP | {"models": [OPUS]}, proposer=PROPOSER, split=SMALL, rounds=9, budget_usd=0.27)

    def priced(body):
        return Answer(follows_the_prompt(body), usage={"input_tokens": 250, "output_tokens": 25})  # $0.0015

    serve(api, patch("apples boats clocks"), *(patch(f"apples v{n}") for n in range(8)), app=priced)

    summary = project.climb()

    assert "budget_usd" in summary["stopped"] and summary["verdict"] == "merge"
    assert 0.2 < summary["cost_usd"] <= 0.27
    assert summary["cost_usd"] == pytest.approx(summary["trials"] * 0.0015 + summary["proposer_cost_usd"])


def test_an_unusable_proposal_that_uses_up_the_budget_is_counted(project, api):
    project.set_up(eval=APP, proposer=PROPOSER | {"max_tokens": 5000}, split=SMALL, budget_usd=0.15)
    serve(api, Answer("Sure!", usage={"input_tokens": 0, "output_tokens": 5000}))

    assert project.climb()["proposer_cost_usd"] == pytest.approx(0.1, abs=0.01)  # and the check before round one


def test_a_cost_climb_steps_down_climbs_the_prompt_and_tries_cheaper_again(project, api):
    targets = [{"models": [HAIKU, OPUS, SONNET]}, {"efforts": ["low", "high"]}, {"file": "prompt.md"}]
    objective = {"minimize": "cost", "tolerance": 0.05}
    project.set_up(targets=targets, objective=objective, proposer=PROPOSER, split=SMALL, rounds=9)
    project.write("project/eval.yaml", COST_EVAL)
    project.write("project/prompt.md", "apples boats clocks. Think step by step.\n")

    def app(body):
        lost = body["model"] == HAIKU and "drums" not in system_text(body)
        tokens = {"low": 10, "high": 40}[body["output_config"]["effort"]]
        return Answer("unsure" if lost else follows_the_prompt(body), usage={"output_tokens": tokens})

    asked = serve(api, patch("clocks drums.", old="clocks. Think step by step."), patch("apples"), app=app)

    summary = project.climb()

    assert [(r["model"], r["effort"], r["decision"]) for r in summary["rounds"] if r["trials"]] == [
        (OPUS, "low", "kept"),
        (SONNET, "low", "kept"),
        (HAIKU, "low", "reverted"),
        (HAIKU, "high", "reverted"),
        (SONNET, "low", "kept"),
        (HAIKU, "low", "kept"),
    ]
    assert (summary["verdict"], summary["best"]["model"]) == ("merge", HAIKU)
    assert summary["best"]["cost_usd_per_case"] < summary["baseline"]["cost_usd_per_case"] / 50
    assert project.read("eval.yaml") == COST_EVAL.replace(OPUS, HAIKU).replace('"high"', '"low"')
    assert "an order to reason aloud" in last_user_text(asked[0])


def test_a_parameter_needs_no_proposer_and_a_guardrail_holds(project, api):
    targets = [{"param": "max_tokens", "values": [50, 4000, 200]}]
    project.set_up(eval=APP, targets=targets, guardrails={"cost": 3}, split=SMALL, rounds=5)

    def app(body):
        if body["max_tokens"] == 50:
            return truncated()
        return Answer(last_user_text(body).split()[0], usage={"output_tokens": 2 if body["max_tokens"] == 200 else 900})

    api.reply = app

    summary = project.climb()

    assert "over the guardrail" in summary["rounds"][0]["reason"]
    assert (summary["verdict"], summary["gain"]["on"], project.briefings) == ("merge", "all", [])
    assert "max_tokens: 200" in project.read("eval.yaml")


def test_a_candidate_that_eats_the_budget_still_leaves_a_verdict(project, api):
    app = APP | {"app": APP["app"] | {"max_tokens": 1000}, "models": [OPUS]}
    project.set_up(eval=app, proposer=PROPOSER, split=SMALL, rounds=3, budget_usd=0.2)

    def priced(body):
        return Answer(follows_the_prompt(body), usage={"output_tokens": 1000 if "ramble" in system_text(body) else 25})

    serve(api, patch("apples boats clocks"), patch("ramble drums apples"), app=priced)

    summary = project.climb()

    assert summary["rounds"][1]["reason"] == "the budget ran out before it could be judged"
    assert (len(summary["rounds"]), summary["verdict"]) == (2, "merge")
    assert summary["cost_usd"] <= 0.2


def test_a_template_that_breaks_on_a_held_out_case_does_not_give_it_away(project, api):
    project.set_up(eval=APP, proposer=PROPOSER, split={"column": "side"}, rounds=2)
    rows = [json.loads(line) for line in project.read("cases.jsonl").splitlines()]
    sides = [{"side": "train", "hint": "x"}] * 8 + [{"side": "test"}] * 32
    project.write("project/cases.jsonl", [row | side for row, side in zip(rows, sides, strict=True)])
    asked = serve(api, patch("apples {{ hint }}"))

    summary = project.climb()

    assert summary["rounds"][0]["reason"].endswith("its template does not fit every case")
    assert '"c8' not in last_user_text(asked[1])


def test_a_template_that_runs_away_costs_a_round_and_no_trial(project, api):
    project.set_up(eval=APP, proposer=PROPOSER, split=SMALL, rounds=2)
    serve(api, patch("apples {{ 'x' * 10 ** 12 }}"), patch("apples boats clocks drums"))

    first, second = project.climb()["rounds"]

    assert first["trials"] == 0 and "template" in first["reason"]
    assert second["trials"] > 0


def test_a_patch_cannot_show_the_app_an_answer_column_or_soften_the_simulated_user(project, api):
    user = {"model": SONNET, "goal": {"file": "goal.md"}, "max_turns": 1}
    settings = APP | {"graders": [{"type": "exact", "column": "gold"}], "user": user}
    project.set_up(
        eval=settings, proposer=PROPOSER, split={"train": 2, "test": 2}, targets=[{"file": "*.md"}], rounds=2
    )
    project.write("project/goal.md", "Be difficult.")
    rows = [json.loads(line) for line in project.read("cases.jsonl").splitlines()]
    project.write("project/cases.jsonl", [row | {"gold": "never said"} for row in rows])
    serve(api, patch("Say {{ gold }}."), patch("easy", old="difficult", path="goal.md"))

    first, second = project.climb()["rounds"]

    assert (first["trials"], second["trials"]) == (0, 0)
    assert "adds {{ gold }}" in first["reason"] and "simulated user" in second["reason"]


def test_a_patch_may_stop_showing_the_app_a_column(project, api):
    project.set_up(eval=APP, proposer=PROPOSER, split=SMALL)
    project.write("project/prompt.md", "apples {{ city }}")
    rows = [json.loads(line) for line in project.read("cases.jsonl").splitlines()]
    project.write("project/cases.jsonl", [row | {"city": "Oslo"} for row in rows])
    serve(api, patch("boats clocks drums", old="{{ city }}"))

    assert project.climb()["verdict"] == "merge"


def test_a_climb_is_not_resumed_once_another_has_used_its_held_out_cases(project, api):
    project.set_up(eval=APP, proposer=PROPOSER, split={"train": 4, "test": 4})
    serve(api, http_error(402))
    assert project.run().exit_code == 3
    first = project.read("hillclimb.yaml")
    project.set_up(eval=APP, proposer=PROPOSER, split={"train": 38, "test": 2})
    assert project.run(out=project.logs / "other").exit_code == 3
    project.write("project/hillclimb.yaml", first)

    assert "another climb has meanwhile used" in project.refusal()


def test_an_outage_during_the_verdict_is_resumed_and_not_taken_for_a_result(project, api):
    project.set_up(eval=APP, proposer=PROPOSER, split=SMALL)
    fix = patch("apples boats clocks drums")
    serve(api, fix, app=lambda body: http_error(413) if len(api.requests) > 51 else follows_the_prompt(body))

    result = project.run()
    assert (result.exit_code, "32 of the verdict's 32 trials had errors" in result.stderr) == (3, True), result.stderr

    asked = serve(api, fix)
    assert (project.climb()["verdict"], asked) == ("merge", [])
