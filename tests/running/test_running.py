import json
import shutil
from collections import Counter
from pathlib import Path

import pytest

from tests.fake_api import KEY, Answer, http_error, last_user_text, stall
from tests.reading import everything_in, lines, results, summary

MANY = {f"case {n}": "ok" for n in range(60)}


def test_an_api_failure_is_not_counted_as_a_wrong_answer(write_eval, run, api):
    write_eval({"2+2": "4", "3+3": "6"})
    api.script({"2+2": "4", "3+3": http_error(529)})

    result = run()

    assert "1 passed, 0 failed, 1 errored" in result.stdout
    assert result.exit_code == 3


@pytest.mark.parametrize("status", [401, 402, 404])
def test_a_hopeless_error_stops_the_run_with_one_message(status, write_eval, run, api):
    write_eval(MANY, limits={"concurrency": 4})
    api.reply = http_error(status, f"no good: {KEY}")

    result = run()

    assert (result.exit_code, result.stderr.count("no good")) == (3, 1)
    assert len(api.requests) <= 4
    assert KEY not in result.output + everything_in()


def test_no_key_is_said_before_a_folder_is_made(write_eval, run):
    write_eval(MANY)

    result = run()

    assert (result.exit_code, Path("out").exists()) == (2, False)
    assert "ANTHROPIC_API_KEY" in result.stderr


def test_a_trial_ends_at_its_deadline_whatever_retries_are_left(write_eval, run, api):
    write_eval({"slow": "ok"}, limits={"deadline_s": 0.3})
    api.reply = stall()

    run()

    assert "deadline_s" in results()["slow"]["error"]


def test_the_concurrency_limit_holds_and_a_slow_model_does_not_take_every_slot(write_eval, run, api):
    write_eval(dict(list(MANY.items())[:16]), models=["claude-opus-5-6", "claude-haiku-5-5"], limits={"concurrency": 4})
    api.reply = lambda body: stall(0.3) if "opus" in body["model"] else "ok"

    run()

    assert api.stats.peak_concurrency == 4
    assert Counter(row["variant"] for row in lines("out/results.jsonl")[:24])["claude-haiku-5-5"] == 16


def test_a_budget_holds_across_resumes_and_leaves_a_fair_sample(write_eval, run, api):
    def budget(usd):
        app, variants = {"type": "claude", "max_tokens": 1000}, {"a": {}, "b": {"system": "B"}}
        write_eval(MANY, app=app, variants=variants, models=["claude-sonnet-5-6"], limits={"budget_usd": usd})

    api.reply = Answer("ok", usage={"input_tokens": 0, "output_tokens": 1000})  # one cent
    budget(0.205)
    first, again = run(), run()

    assert (first.exit_code, again.exit_code, len(api.requests)) == (3, 3, 20)
    assert [variant["trials"]["graded"] for variant in summary()["variants"]] == [10, 10]
    assert {last_user_text(body) for body in api.requests} != set(list(MANY)[:10])
    budget(5)
    assert (run().exit_code, len(api.requests)) == (0, 120)


def test_a_batch_run_costs_half(write_eval, run, api):
    write_eval(MANY)

    run()
    assert run("--batch", out="batched").exit_code == 0

    assert len(api.batches) == 1
    assert summary("batched")["variants"][0]["cost_usd"] == pytest.approx(
        summary()["variants"][0]["cost_usd"] / 2, rel=0.2
    )


def test_json_is_all_that_stdout_holds_and_report_rebuilds_it_anywhere(write_eval, run, evalrunner, api):
    path = write_eval({"héllo": "ok"})
    printed = json.loads(run("--json").stdout)
    assert printed == summary()
    path.unlink()
    shutil.move("out", "moved")
    Path("moved/index.html").unlink()

    rebuilt = json.loads(evalrunner("report", "moved", "--json").stdout)

    assert rebuilt["variants"] == printed["variants"]
    assert Path("moved/index.html").exists()


def test_options_choose_cases_models_and_repeats(write_eval, run, api):
    write_eval(
        [{"id": str(n), "input": str(n), "expected": "ok", "tags": ["odd" if n % 2 else "even"]} for n in range(20)]
    )

    run("--tag", "odd", "--sample", 3, "--model", "claude-sonnet-5-6", "--repeats", 2)

    assert len(api.requests) == 6
    assert {(int(last_user_text(body)) % 2, body["model"]) for body in api.requests} == {(1, "claude-sonnet-5-6")}


def test_check_estimates_from_the_config_and_then_from_the_last_run(write_eval, evalrunner, api):
    write_eval(MANY, repeats=2)
    api.reply = Answer("ok", usage={"output_tokens": 200})
    guess = json.loads(evalrunner("check", "eval.yaml", "--json").stdout)
    assert (guess["trials"], api.requests) == (120, [])

    cost = json.loads(evalrunner("run", "eval.yaml", "--json").stdout)["variants"][0]["cost_usd"]
    informed = json.loads(evalrunner("check", "eval.yaml", "--json").stdout)

    assert guess["cost_usd"][0] < informed["cost_usd"][0] < cost < informed["cost_usd"][1] < guess["cost_usd"][1]
    assert "from the last run" in evalrunner("check", "eval.yaml").stdout


def test_waiting_behind_other_trials_does_not_count_against_the_deadline(write_eval, run, api):
    # The budget has room for one call at a time, so the last trial waits for eleven others.
    app, prices = {"type": "claude", "max_tokens": 1000}, {"claude-haiku-5-5": {"input": 0, "output": 10}}
    write_eval(dict(list(MANY.items())[:12]), app=app, prices=prices, limits={"deadline_s": 1.5, "budget_usd": 0.012})
    run("--sample", 1, out="warm")  # the SDK's import is not what is measured
    api.latency_s = 0.15

    assert run().exit_code == 0
    assert api.stats.peak_concurrency == 1
