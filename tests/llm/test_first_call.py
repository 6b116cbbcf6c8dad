"""What a first run meets on a real provider. The errors are worded as the providers word them."""

import pickle
import shutil

import pytest

from benchmarks.speed.attachments import noise
from evalrunner.errors import FatalError
from evalrunner.llm import CallFailed, Endpoint, batches, memory, waits
from evalrunner.llm.models import is_alias
from evalrunner.llm.pacing import read_limits
from evalrunner.running import schedule
from evalrunner.store import inline_attachments, keep_attachment
from tests.fake_api import OPENAI_KEY, Answer, Failure, fitting_reply, http_error, rate_limited, stall, truncated
from tests.reading import results

CASES = {f"q{n}": "ok" for n in range(12)}
APP, JUDGE = "claude-haiku-5-5", "claude-opus-5-6"
JUDGED = {"graders": [{"type": "judge", "model": JUDGE, "rubric": ["It is fine"]}], "grade_twice": 0}


def gemini(status, message, **detail):
    return Failure(status, whole=[{"error": {"code": status, "message": message, "details": [detail]}}])


FOR_EVERY_CALL = [
    http_error(400, "In order to access this model, your organization or workspace must have data retention enabled."),
    http_error(400, "data retention mode 'default' is not available for this model"),
    http_error(400, "Your organization must be verified to stream this model."),
    http_error(400, "Invocation of model ID m with on-demand throughput isn't supported."),
    gemini(400, "API key not valid.", reason="API_KEY_INVALID"),
    gemini(429, "Please retry in 33s.", violations=[{"quotaId": "GenerateRequestsPerDayPerProjectPerModel"}]),
    Failure(429, "Limit of 200 requests per day (RPD) reached. Try again in 7h12m."),
]
FILTERED = [
    Failure(403, whole={"error": {"code": 403, "message": 'm requires moderation. Your input was flagged for "x".'}}),
    Failure(400, whole={"error": {"message": "filtered", "innererror": {"code": "ResponsibleAIPolicyViolation"}}}),
    http_error(400, "Output blocked by content filtering policy"),
]


def calls_to(api, model):
    return sum(body["model"] == model for body in api.requests)


def test_an_error_stops_the_run_or_refuses_a_case_or_passes(api, ask, ask_all, question, provider, tmp_path):
    for failure in FOR_EVERY_CALL:
        api.reply, api.requests = failure, []
        with pytest.raises(FatalError, match="fix:"):
            ask(question("hi", provider))
        assert len(api.requests) == 1

    api.script({f"<{n}>": failure for n, failure in enumerate(FILTERED)})
    questions = [question(f"<{n}>", provider, batch_id=str(n)) for n in range(len(FILTERED))]
    refused = [*ask_all(questions), ask(questions[-1], batch_folder=tmp_path)]
    assert {(reply.stop_reason, reply.text, reply.cost_usd) for reply in refused} <= {
        ("refusal", "", 0),
        ("refusal", "", None),
    }

    api.script({"hi": [Failure(429, "Limit reached on requests per day (RPD). Please try again in 20ms."), "ok"]})
    assert ask(question("hi", provider), retries=0).text == "ok"


def test_a_limit_for_a_day_is_not_read_as_one_for_a_minute():
    def limits(limit, remaining, reset):
        values = {"limit": limit, "remaining": remaining, "reset": reset}
        return list(read_limits({f"x-ratelimit-{name}-requests": value for name, value in values.items()}).values())

    assert limits("14400", "14370", "2m59.56s") == limits("14400", "14399", "6s") == []
    assert limits("500", "499", "120ms") == [(500, 499)]


@pytest.mark.parametrize(
    ("complaint", "answers"),
    [
        ("Unsupported parameter: 'effort'", 1),
        ("must have data retention enabled", 1),
        ("Malformed input request: max_tokens is too large. See the documentation", 3),
    ],
)
def test_a_judge_that_can_never_work_costs_few_answers_and_they_are_kept(api, write_eval, run, complaint, answers):
    api.reply = lambda body: http_error(400, complaint) if body["model"] == JUDGE else "ok"
    write_eval(CASES, **JUDGED)

    stopped = run()

    assert (stopped.exit_code, calls_to(api, APP)) == (3, answers)
    assert complaint in stopped.stderr

    api.reply = fitting_reply
    assert (run().exit_code, calls_to(api, APP)) == (0, len(CASES))


def test_a_few_bad_cases_cannot_block_a_run(api, write_eval, run):
    bad = []

    def reply(body):
        if body["model"] == APP and len(bad) < 3:
            bad.append(body["messages"])
        return http_error(400, "Something new") if body["messages"] in bad else fitting_reply(body)

    api.reply = reply
    write_eval(CASES, **JUDGED)

    assert "the first 3 trials all got this error" in run().stderr
    run()
    assert sorted(row["status"] for row in results().values()) == ["errored"] * 3 + ["graded"] * 9


def test_a_slow_first_trial_does_not_hold_up_the_rest_and_waits_are_explained(api, write_eval, run, monkeypatch):
    monkeypatch.setattr(schedule, "HEAD_START_S", 0.2)
    monkeypatch.setattr(waits, "LONG_S", 0.01)
    monkeypatch.setattr(waits, "LOOK_EVERY_S", 0.01)

    def reply(body):  # whichever case is first goes on only when another has started
        is_alone = all(other["messages"] == api.requests[0]["messages"] for other in api.requests)
        return http_error(529, "Overloaded", retry_after=0.1) if is_alone else fitting_reply(body)

    api.reply = reply
    write_eval(CASES, **JUDGED)

    result = run()

    assert result.exit_code == 0
    assert result.stderr.count("waiting for the first trial") == 1
    assert "waiting to try again" in result.stderr


def test_build_and_the_audit_explain_their_waits(api, evalrunner, write_eval, monkeypatch):
    monkeypatch.setattr(waits, "LONG_S", 0.001)
    monkeypatch.setattr(waits, "LOOK_EVERY_S", 0.001)
    write_eval({"hi": "ok"})
    app = "--about", "Greets", "--app", "claude", "--model", APP
    build = "build", "e", *app, "--case", "hi", "", "--grader", "judge", "-y"

    for command in (*build, "--until", "grader"), ("check", "eval.yaml", "--audit", JUDGE):
        api.script({"": [http_error(529, "Overloaded", retry_after=0.05), fitting_reply]})
        result = evalrunner(*command)
        assert "waiting to try again" in result.output, result.output


def test_spent_credit_in_the_apps_own_call_stops_the_run(api, write, write_eval, run):
    api.reply = http_error(400, "Your credit balance is too low to access the API")
    code = f"""
        import json, os, urllib.request

        def answer(text):
            body = {{"model": "{APP}", "max_tokens": 9, "messages": [{{"role": "user", "content": text}}]}}
            url, headers = "{api.keyless_url}/v1/messages", {{"anthropic-version": "2023-06-01"}}
            return urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)).read()
    """
    write("app.py", code)
    write_eval(CASES, app={"type": "python", "function": "app.py:answer"}, limits={"concurrency": 1})

    result = run()

    assert (result.exit_code, len(api.requests)) == (3, 1)
    assert "add credit" in result.stderr


def test_the_default_limit_fits_the_server_and_the_effort(api, ask, question):
    def limit_sent(request, **options):
        assert ask(request, **options).text == "ok"
        return api.requests[-1].get("max_tokens")

    assert [limit_sent(question(effort=effort)) for effort in ("high", "xhigh", "max")] == [16000, 64000, 64000]
    assert limit_sent(question(effort="max", max_tokens=16000)) == 16000

    on_bedrock = http_error(400, "The maximum tokens you requested exceed the model limit of 4096.")
    api.reply = lambda body: on_bedrock if body.get("max_tokens", 0) > 4096 else "ok"
    assert limit_sent(question()) == 4000

    api.reply, api.context_tokens = "ok", 4096
    local = {"model": "m", "endpoint": Endpoint("openai", f"{api.keyless_url}/v1")}
    assert limit_sent(question(**local)) is None
    assert limit_sent(question(**local), budget_usd=1, prices={"m": {"input": 1, "output": 1}}) == 4000
    with pytest.raises(CallFailed, match="maximum context length"):
        ask(question(**local, max_tokens=16000))


def test_an_answer_that_another_limit_would_change_is_not_reused_or_resumed(api, write_eval, run):
    def reply(body):
        is_long = "long" in str(body["messages"])
        if is_long and body.get("max_tokens"):
            return truncated("o")
        return Answer(usage={"output_tokens": 20_000 if is_long else 1})

    def run_with(limit, *options, out):
        api.reply, api.requests = reply, []
        write_eval({"short": "ok", "long": "ok"}, app={"type": "openai"} | limit)
        return run(*options, out=out)

    run_with({"max_tokens": 16000}, out="limited")
    assert "the max_tokens that is sent" in run_with({}, out="limited").stderr

    assert (run_with({}, "--reuse", "limited", out="free").exit_code, len(api.requests)) == (0, 1)
    assert "1 not reused" in run_with({"max_tokens": 16000}, "--reuse", "free", out="limited again").stderr
    assert "reused 2 of 2" in run_with({"max_tokens": 16000}, "--reuse", "limited", out="the same").stderr


def test_the_simulated_user_and_triage_have_limits_of_their_own(api, write_eval, run, evalrunner):
    api.reply = lambda body: "[END]" if body["model"] == JUDGE else "ok"
    write_eval({"hi": "no"}, user={"model": JUDGE, "goal": "Leave", "max_tokens": 77})

    assert (run().exit_code, api.requests[-1]["max_tokens"]) == (0, 77)

    evalrunner("triage", "out", "--max-tokens", 88)
    assert api.requests[-1]["max_tokens"] == 88


def test_a_batched_request_keeps_the_name_that_the_first_release_gave_it(api, ask, question, tmp_path):
    ask(question(effort="max", batch_id="a"), batch_folder=tmp_path)

    [journal] = tmp_path.glob("batches-*.jsonl")
    assert '"3e96103cfc76e277-0"' in journal.read_text(encoding="utf-8")


def test_a_batched_reply_that_a_lower_limit_cut_off_is_asked_for_again(api, ask, question, tmp_path):
    api.script({"hi": [Answer("o", "max_tokens", usage={"output_tokens": 16000}), "ok"]})
    ask(question(effort="max", batch_id="a", max_tokens=16000), batch_folder=tmp_path)

    assert ask(question(effort="max", batch_id="a"), batch_folder=tmp_path).text == "ok"
    assert [body["max_tokens"] for body in api.requests] == [16000, 64000]


def test_only_silence_times_out(api, ask, question):
    api.reply = Answer("word " * 30, pause_s=0.04)
    assert ask(question(), timeout_s=0.8).attempts == 1

    api.reply = Answer("word " * 3000, pause_s=0.04)
    with pytest.raises(CallFailed, match="deadline_s") as caught:
        ask(question(), timeout_s=0.5, deadline_s=0.1)
    assert caught.value.attempts == 1

    api.script({"hi": [stall(), rate_limited(), "ok"]})
    assert ask(question(), timeout_s=0.3).text == "ok"


@pytest.mark.parametrize("path", ["", "/", "/chat/completions"])
def test_azures_deployment_addresses_work(api, ask, question, monkeypatch, path):
    monkeypatch.setenv("AZURE_KEY", OPENAI_KEY)
    url = f"{api.url}/openai/deployments/prod{path}?api-version=2024-10-21"

    assert ask(question(model="prod", endpoint=Endpoint("openai", url, "AZURE_KEY"))).text == "ok"
    assert "authorization" not in api.headers[0]


def test_an_alias_is_told_from_another_model():
    azure = "https://shop.openai.azure.com/openai/v1"
    aliases = [("haiku", APP), ("gpt-3.5-turbo", "gpt-3.5-turbo-0125"), ("prod", "gpt-4o"), ("v2", "gpt-4o", azure)]
    others = [("haiku", JUDGE), ("gpt-4o", "gpt-4o-mini"), ("claude-opus-5", JUDGE), ("smol-1.7B", "smol-135M")]

    assert [is_alias(*names) for names in aliases + others] == [True] * 4 + [False] * 4


def test_a_run_that_asks_for_an_alias_has_no_mismatch(api, write_eval, run):
    api.reply = Answer(model="gpt-3.5-turbo-0125")
    write_eval(CASES, app={"type": "openai"}, models=["gpt-3.5-turbo"])
    assert "asked for" not in run().output

    write_eval(CASES, app={"type": "openai"}, models=["gpt-4o"])
    assert "asked for gpt-4o" in run(out="other").output


def test_check_refuses_what_the_server_would(write_eval, evalrunner):
    app = {"type": "claude", "max_tokens": 500_000, "params": {"thinking": {"type": "disabled"}}}
    judge = {"type": "judge", "rubric": ["It is fine"]}
    tiered = {"name": "tiered", "provider": "openai", "model": "gpt-4o", "params": {"service_tier": "flex"}}
    graders = [judge | {"model": "${JUDGE}"}, judge | tiered]
    write_eval(CASES, app=app, models=[JUDGE], graders=graders, limits={"budget_usd": 1})

    result = evalrunner("check", "eval.yaml")

    assert result.exit_code == 2
    for cause in "thinking disabled", "at most 128000", '"${JUDGE}" holds a variable', "the price of gpt-4o":
        assert cause in result.stderr


@pytest.mark.parametrize("options", [(), ("--batch",)])
def test_attachments_in_flight_are_bounded_by_their_bytes(api, write, write_eval, run, monkeypatch, options):
    monkeypatch.setattr(memory, "MOST_BYTES", 100_000)
    monkeypatch.setattr(batches, "MOST_BYTES", 100_000)
    api.reply, api.latency_s = fitting_reply, 0.02
    images = [write(f"{n}.png", noise(side=100)).name for n in range(6)]
    cases = [{"id": name, "input": f"What is in {name}?", "attachments": [name]} for name in images]
    write_eval(cases, limits={"concurrency": 50}, **JUDGED)

    assert run(*options).exit_code == 0

    sent = {body["messages"][0]["content"][0]["source"]["data"] for body in api.requests}
    assert [len(data) for data in sent] == [40_224] * 6
    assert len(api.batches) >= 6 if options else api.stats.peak_concurrency <= 2


def test_a_call_from_a_ray_node_names_its_attachments_and_the_driver_reads_its_own_copy(write, tmp_path):
    block = keep_attachment(write("a.png", noise(side=100)), "image/png", tmp_path / "node")
    sent = pickle.dumps(inline_attachments([{"role": "user", "content": [block]}], tmp_path / "node"))
    shutil.move(tmp_path / "node", tmp_path / "driver")

    [message] = inline_attachments(pickle.loads(sent), tmp_path / "driver")

    assert len(sent) < 2000 < len(str(message["content"][0]["source"]["data"]))
