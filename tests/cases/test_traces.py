import json
import shutil
from pathlib import Path

import pytest

from evalrunner.cases import message_text, read_rows, tool_calls
from evalrunner.config import load_eval
from evalrunner.errors import InputError

SAMPLES = Path(__file__).parents[1] / "data/traces"
LIBRARIES = ("genai", "openinference", "openllmetry", "openllmetry-0.40", "pydantic-ai")
ORDER = "Where is order 17? I am ana@example.com"
FOLLOW_UP = [
    {"role": "user", "content": "Do you sell helmets?"},
    {"role": "assistant", "content": "Yes, from $30."},
    {"role": "user", "content": "And in red?"},
]
SYSTEM = {"role": "system", "content": "You answer for a bike shop."}
REDACTED = {"role": "user", "content": "Where is order 17? I am [EMAIL_1]"}
RECORDED = {"type": "recorded", "messages": "messages"}
SAYS_NINE = [{"type": "contains", "value": "nine"}]


def traces(path):
    return [row.values for row in read_rows(path, format="otel")]


def span(id, parent=None, *, failed=False, **attributes):
    """It ends at the time `id`. In an attribute's name, __ stands for a dot."""
    texts = {key: value if isinstance(value, str) else json.dumps(value) for key, value in attributes.items()}
    listed = [{"key": key.replace("__", "."), "value": {"stringValue": text}} for key, text in texts.items()]
    ids = {"traceId": "t", "spanId": str(id), "parentSpanId": str(parent or "")}
    return ids | {"endTimeUnixNano": str(id), "attributes": listed, "status": {"code": 2 * failed}}


def chat(id, asked, said, **more):
    def message(role, part):
        return [{"role": role, "parts": [part if isinstance(part, dict) else {"type": "text", "content": part}]}]

    content = {"gen_ai__input__messages": message("tool" if isinstance(asked, dict) else "user", asked)}
    content |= {"gen_ai__output__messages": message("assistant", said)} if said else {}
    return span(id, 99, gen_ai__operation__name="chat", **content, **more)


@pytest.fixture
def trace_of(write):
    def trace_of(*spans):
        (row,) = traces(write("t.jsonl", [{"resourceSpans": [{"scopeSpans": [{"spans": [one]}]}]} for one in spans]))
        return row

    return trace_of


@pytest.fixture
def graded(write_eval, run):
    def graded(sample, entry, app=RECORDED, graders=SAYS_NINE):
        shutil.copy(SAMPLES / f"{sample}.jsonl", "log.jsonl")
        write_eval([{"file": "log.jsonl", **entry}], app=app, graders=graders)
        assert run().exit_code == 3
        return [json.loads(line) for line in Path("out/results.jsonl").read_text(encoding="utf-8").splitlines()]

    return graded


def by_case(trials, key):
    found = {trial["case_id"]: trial for trial in trials}
    return [found[case.id].get(key) for case in load_eval(Path("eval.yaml")).cases]


@pytest.mark.parametrize("library", LIBRARIES)
def test_each_librarys_spans_give_the_same_cases(library):
    opens, order, follow_up, failed, cut = rows = traces(SAMPLES / f"{library}.jsonl")

    assert [row["input"] for row in rows[:4]] == ["When do you open?", ORDER, FOLLOW_UP, "Is the shop on fire?"]
    assert [row["output"] for row in rows[:4]] == ["At nine.", "Order 17 has shipped.", "Red ones too.", None]
    assert opens["messages"] == [
        SYSTEM,
        {"role": "user", "content": "When do you open?"},
        {"role": "assistant", "content": "At nine."},
    ]
    assert [(call["name"], call["input"]) for call in tool_calls(order["messages"])] == [("find_order", {"number": 17})]
    assert order["messages"][3]["content"][0]["content"] == "shipped"
    assert "The request was refused" in failed["error"]
    assert (cut["output"]["stop_reason"], follow_up["error"], opens["model"]) == ("length", None, "gpt-5-mini")


def test_the_spans_of_a_trace_may_come_in_any_order_twice_and_in_several_files(write, write_eval):
    lines = (SAMPLES / "genai.jsonl").read_text(encoding="utf-8").splitlines()
    for n, line in enumerate([*reversed(lines), lines[0], '{"resourceLogs": []}']):
        write(f"logs/{n}.json", json.loads(line))
    entry = {"file": "logs/*.json", "format": "otel", "columns": {"tags": "$.attributes['session.id']"}}

    cases = load_eval(write_eval([entry], app=RECORDED, graders=SAYS_NINE)).cases

    assert {case.id: case.vars["messages"] for case in cases} == {
        row["id"]: row["messages"] for row in traces(SAMPLES / "genai.jsonl")
    }
    assert {tuple(case.tags) for case in cases} == {("s1",)}


@pytest.mark.parametrize("library", ["genai", "openinference", "pydantic-ai"])
def test_traces_without_content_are_refused_alone_and_counted_beside_others(write, write_eval, library):
    hidden = (SAMPLES / f"{library}-no-content.jsonl").read_bytes()
    with pytest.raises(InputError, match=r"5 traces called a model without recording(.|\n)*CAPTURE_MESSAGE_CONTENT"):
        traces(write("a.jsonl", hidden))

    write("a.jsonl", hidden + (SAMPLES / f"{library}.jsonl").read_bytes())
    evaluation = load_eval(write_eval([{"file": "a.jsonl", "format": "otel"}], app=RECORDED, graders=SAYS_NINE))

    assert (len(evaluation.cases), evaluation.warnings[0].cause[:8]) == (5, "5 traces")


def test_spans_and_other_files_are_not_taken_for_each_other(write, write_eval):
    with pytest.raises(InputError, match="format: otel"):
        load_eval(write_eval([{"file": str(SAMPLES / "genai.jsonl")}], app=RECORDED))
    with pytest.raises(InputError, match=r"a\.jsonl:1: these are not OTLP spans"):
        traces(write("a.jsonl", [{"input": "Hello"}]))


def test_the_span_around_the_calls_says_what_was_asked_and_which_call_answered(trace_of):
    row = trace_of(
        span(1, 99, openinference__span__kind="RETRIEVER", input__value="opening hours", output__value="9 to 5"),
        chat(2, "Hours: 9 to 5. When do you open?", "At nine."),
        chat(3, "Is this polite? At nine.", "yes"),
        span(99, input__value="When do you open?", output__value="At nine."),
    )

    assert (row["input"], row["output"]) == ("When do you open?", "At nine.")
    assert list(map(message_text, row["messages"])) == ["Hours: 9 to 5. When do you open?", "At nine."]


def test_every_tool_call_of_a_trace_is_in_its_conversation_once(trace_of):
    row = trace_of(
        chat(1, "Refund me", {"type": "tool_call", "id": "a", "name": "look_up", "arguments": {}}),
        span(2, 99, openinference__span__kind="TOOL", tool__name="look_up"),
        chat(3, "You handle refunds", {"type": "tool_call", "id": "b", "name": "refund", "arguments": {"n": 1}}),
        span(4, 99, gen_ai__operation__name="execute_tool", gen_ai__tool__name="email"),
        chat(5, "Sum this up", "Refunded."),
    )

    assert [call["name"] for call in tool_calls(row["messages"])] == ["look_up", "refund", "email"]
    assert (row["input"], row["output"], message_text(row["messages"][-1])) == ("Refund me", "Refunded.", "Refunded.")


def test_a_call_that_goes_on_from_a_stored_response_gets_its_history(trace_of):
    row = trace_of(
        chat(1, "Refund me", {"type": "tool_call", "id": "a", "name": "refund", "arguments": {}}),
        chat(2, {"type": "tool_call_response", "id": "a", "response": "done"}, "Refunded."),
    )

    assert [message["role"] for message in row["messages"]] == ["user", "assistant", "user", "assistant"]


@pytest.mark.parametrize("code", ["2", "Error", "STATUS_CODE_ERROR"])
def test_a_failure_is_seen_however_its_status_is_spelled(trace_of, code):
    assert trace_of(chat(1, "Hi", "Hello"), span(99) | {"status": {"code": code}})["error"] == "error"


def test_a_trace_fails_only_if_the_request_did(trace_of):
    retried = trace_of(chat(1, "Hi", None, failed=True), chat(2, "Hi", "Hello"), span(99))
    swallowed = trace_of(chat(1, "Hi", "Hello"), chat(2, "Hi", None, failed=True, error__type="Timeout"), span(99))
    crashed = trace_of(chat(1, "Hi", "Hello"), span(99, failed=True, error__type="KeyError"))

    outcomes = [(row["output"], row["error"]) for row in (retried, swallowed, crashed)]
    assert outcomes == [("Hello", None), (None, "Timeout"), (None, "KeyError")]


@pytest.mark.parametrize("app", [RECORDED, {"type": "recorded"}])
def test_a_failed_or_cut_off_trace_is_not_graded(graded, app):
    trials = graded("openinference", {"format": "otel"}, app)

    assert by_case(trials, "status") == ["graded", "graded", "graded", "errored", "truncated"]
    assert by_case(trials, "score")[:3] == [1, 0, 0]
    assert "The request was refused" in by_case(trials, "error")[3]


@pytest.mark.parametrize(
    ("sample", "kind", "columns"),
    [
        ("langfuse", "GENERATION", {"input": "$.input.messages"}),
        ("langsmith", "chain", {"input": "$.inputs.question", "output": "$.outputs.output"}),
        ("langsmith", "llm", {"input": "$.inputs.messages", "output": "$.outputs"}),
    ],
)
def test_a_platforms_export_is_graded_by_its_answer_alone(graded, sample, kind, columns):
    entry = {"rows": f"$[?@.type == '{kind}' || @.run_type == '{kind}']", "columns": columns}

    scores = by_case(graded(sample, entry, {"type": "recorded"}, [{"type": "exact", "value": "At nine."}]), "score")

    assert (scores[0], scores.count(1), len(scores)) == (1, 1, 5 if kind == "chain" else 6)


@pytest.mark.parametrize(
    "output",
    [
        [{"type": "thinking", "thinking": "Ten?"}, {"type": "text", "text": "At "}, {"type": "text", "text": "nine."}],
        {
            "generations": [
                [{"text": "At nine.", "message": {"lc": 1, "id": ["AIMessage"], "kwargs": {"content": "At nine."}}}]
            ]
        },
        {"generations": [[{"text": "At nine."}]]},
    ],
)
def test_blocks_and_generations_are_read_as_their_text(write_eval, run, output):
    own_list = [{"type": "text", "text": "At nine.", "font": "bold"}]
    cases = [
        {"id": "a", "output": output, "expected": "At nine."},
        {"id": "b", "output": own_list, "expected": own_list},
    ]
    write_eval(cases, app={"type": "recorded"}, gates={"min_score": 1})

    assert run().exit_code == 0


def built(evalrunner, folder, *app):
    start = ("--about", "Answers for a bike shop", "--production", SAMPLES / "pydantic-ai.jsonl", "--retention", 30)
    assert evalrunner("build", folder, *start, *app, "--until", "cases", "--yes").exit_code == 0
    return [row.values for row in read_rows(Path(folder, "cases.jsonl"))]


def test_build_takes_traces_for_each_kind_of_app(evalrunner, write):
    write("app.py", "def answer(input): return input")

    recorded = built(evalrunner, "r", "--app", "recorded")
    function = built(evalrunner, "f", "--app", "python", "--call", "app.py:answer")
    model = built(evalrunner, "m", "--app", "claude", "--model", "claude-haiku-5-5")

    assert (len(recorded), len(function), len(model)) == (4, 5, 5)
    assert sum(len(tool_calls(case["vars"]["messages"])) for case in recorded) == 1
    assert "Where is order 17? I am [EMAIL_1]" in [case["input"] for case in function]
    assert {(case["input"][0]["role"], case["input"][-1]["role"]) for case in model} == {("system", "user")}
    assert not any("vars" in case for case in function + model)
    assert "ana@" not in json.dumps([recorded, function, model])


@pytest.mark.parametrize(
    ("app", "options", "inputs"),
    [
        ({"type": "claude", "system": "Be brief."}, (), ["Where is order 17? I am [EMAIL_1]", FOLLOW_UP]),
        ({"type": "command", "run": ["cat"]}, (), ["Where is order 17? I am [EMAIL_1]", "Do you sell helmets?"]),
        ({"type": "command", "run": ["cat"]}, ("--replay", "next-reply"), [[SYSTEM, REDACTED], [SYSTEM, *FOLLOW_UP]]),
    ],
)
def test_promote_shapes_a_failed_trace_as_build_does(graded, write_eval, evalrunner, app, options, inputs):
    graded("genai", {"format": "otel"})
    write_eval([{"input": "Hello"}], "live/eval.yaml", app=app, graders=SAYS_NINE)

    result = evalrunner("cases", "promote", "out", "--to", "live/eval.yaml", "--retention", 30, *options)

    added = load_eval(Path("live/eval.yaml")).cases[1:]
    assert [(case.input, case.vars) for case in added] == [(asked, {}) for asked in inputs]
    assert "git is told to ignore it" in result.stderr
    assert "/eval.promoted.jsonl" in Path("live/.gitignore").read_text(encoding="utf-8")
    assert (
        Path("live/eval.yaml").read_text(encoding="utf-8").startswith("# Delete the cases added to eval.promoted.jsonl")
    )


def test_promote_never_puts_the_answer_to_a_later_turn_on_the_first(graded, write_eval, evalrunner):
    follow_up = by_case(graded("genai", {"format": "otel"}), "case_id")[2]
    write_eval([{"input": "Hello"}], "live/eval.yaml", app={"type": "command", "run": ["cat"]}, graders=SAYS_NINE)

    refused = evalrunner("cases", "promote", "out", "--to", "live/eval.yaml", "--case", follow_up, "--expected", "No")
    added = evalrunner("cases", "promote", "out", "--to", "live/eval.yaml")

    assert (refused.exit_code, "--replay next-reply" in refused.stderr) == (2, True)
    assert "1 conversation cut before the turn that failed" in added.stderr


def test_a_trace_is_never_rewritten(graded, evalrunner):
    case_id = graded("genai", {"format": "otel"})[0]["case_id"]

    result = evalrunner("cases", "retire", "eval.yaml", case_id, "--reason", "Old")

    assert (result.exit_code, "`cases promote`" in result.stderr) == (2, True)
    assert Path("log.jsonl").read_bytes() == (SAMPLES / "genai.jsonl").read_bytes()


@pytest.mark.parametrize("kind", ["EMBEDDING", "RETRIEVER", "RERANKER", "GUARDRAIL", "EVALUATOR", "TOOL"])
def test_a_trace_of_a_lone_step_is_not_a_request(trace_of, kind):
    step = span(5, openinference__span__kind=kind, input__value="A page to index") | {"traceId": "other"}

    assert trace_of(step, chat(1, "Open?", "At nine."))["input"] == "Open?"


def statuses(write, write_eval, run, rows, **columns):
    write("log.jsonl", rows)
    write_eval([{"file": "log.jsonl", "columns": columns}], app={"type": "recorded"}, graders=SAYS_NINE)
    result = run()
    trials = map(json.loads, Path("out/results.jsonl").read_text(encoding="utf-8").splitlines())
    return by_case(trials, "status"), result.stdout + result.stderr


def test_openais_failed_batch_requests_are_errors_that_no_retry_mends(write, write_eval, run):
    refused = {"error": {"message": "Too long", "type": "invalid_request_error", "param": None, "code": None}}
    rows = [
        {"custom_id": "a", "response": {"status_code": 400, "body": refused}, "error": None},
        {"custom_id": "b", "response": None, "error": {"code": "batch_expired", "message": "Too late"}},
    ]

    found, said = statuses(write, write_eval, run, rows, id="custom_id", output="$.response.body")

    assert found == ["errored", "errored"]
    assert ("`rows`" in said, "limits.retries" in said, "finish this one" in said) == (True, False, False)


def test_a_stored_completion_that_was_cut_off_is_not_graded(write, write_eval, run):
    message = {"role": "assistant", "content": "At nine"}
    rows = [
        {"id": why, "choices": [{"index": 0, "finish_reason": why, "message": message}]} for why in ("stop", "length")
    ]

    found, said = statuses(write, write_eval, run, rows, output="$.choices[0]")

    assert (found, "Raise max_tokens" in said) == (["graded", "truncated"], False)


def test_an_error_column_that_says_no_leaves_an_empty_answer_wrong(write, write_eval, run):
    rows = [{"id": error, "output": "", "error": error} for error in ("0", "False", "None", "N/A", " ", "timeout")]
    rows[4]["id"] = "blank"

    assert statuses(write, write_eval, run, rows)[0] == [*["graded"] * 5, "errored"]
