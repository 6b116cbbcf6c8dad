import base64
import io
import json
from pathlib import Path

import pytest
from PIL import Image

from tests.fake_api import Answer, http_error, last_user_text, system_text, thinking, tool_call
from tests.reading import lines, results, summary, transcripts

either_protocol = pytest.mark.parametrize("kind", ["claude", "openai"])
TOOLS = """
    import asyncio, os

    def book(time, state):
        state["bookings"].append(time)
        return {"booked": time}

    async def weather(state):
        await asyncio.sleep(0)
        return f"sunny in {state}"

    def broken():
        raise ValueError("the kitchen is closed")

    def fatal():
        os._exit(9)
"""
USER = {"model": "claude-sonnet-5-6", "goal": "{{ goal }}", "max_turns": 3}


def tool(name, *properties):
    schema = {"type": "object", "properties": {key: {"type": "string"} for key in properties}}
    return {"name": name, "description": name, "input_schema": schema, "function": f"tools.py:{name}"}


@pytest.fixture
def agent(write, write_eval):
    write("tools.py", TOOLS)

    def agent(cases, kind="claude", max_turns=20, **settings):
        tools = [tool("book", "time"), tool("weather", "state"), tool("broken"), tool("fatal")]
        write_eval(
            cases, app={"type": kind, "tools": tools, "max_turns": max_turns}, state={"bookings": []}, **settings
        )

    return agent


@either_protocol
def test_claiming_to_book_fails_and_booking_passes_with_no_state_shared(kind, agent, run, api):
    graders = [{"type": "state", "value": {"bookings": ["19:00"]}}]
    agent({"really": None, "pretend": None}, kind, graders=graders, repeats=6)
    api.latency_s = 0.02
    api.reply = "I booked your table."
    api.script({"really": tool_call("book", time="19:00")})

    assert run().exit_code == 0
    assert {(row["case_id"], row["passed"]) for row in lines("out/results.jsonl")} == {
        ("really", True),
        ("pretend", False),
    }
    assert api.stats.peak_concurrency > 1


def test_parallel_calls_all_take_effect_and_thinking_goes_back_whole(agent, run, api):
    agent({"two": "ok"})
    calls = [*tool_call("book", time="18:00").content, *tool_call("book", time="20:00").content]
    api.script({"two": thinking("Both.", then=[*calls, *tool_call("weather", state="Ohio").content])})

    assert run().exit_code == 0  # the fake answers 400 to a turn that comes back altered
    row = transcripts()["two"]
    assert row["state"] == {"bookings": ["18:00", "20:00"]}
    assert "sunny in Ohio" in last_user_text(api.requests[1])
    assert row["usage"]["input_tokens"] > 0


@either_protocol
def test_a_tool_that_raises_or_does_not_exist_gives_the_model_an_error(kind, agent, run, api):
    agent({"raise": "sorry", "invent": "sorry", "die": "ok"}, kind)
    api.script({"raise": tool_call("broken"), "invent": tool_call("teleport"), "die": tool_call("fatal")})
    api.script({"the kitchen is closed": "sorry", "no tool named teleport": "sorry"})

    run()

    assert {case: row["passed"] for case, row in results().items()} == {"raise": True, "invent": True, "die": None}
    assert transcripts()["raise"]["messages"][2]["content"][0]["is_error"]


def test_running_out_of_turns_is_graded_counted_and_paid_for(agent, run, api):
    agent({"loop": "ok"}, max_turns=3)
    api.reply = Answer(tool_call("book", time="1").content, usage={"output_tokens": 10})

    run()

    row = results()["loop"]
    assert (row["status"], row["stop_reason"], row["usage"]["output_tokens"]) == ("graded", "max_turns", 30)
    assert summary()["variants"][0]["trials"]["out_of_turns"] == 1


def test_a_paused_turn_is_continued(write_eval, run, api):
    write_eval({"search": "Looking. Found."})
    search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "x"}}
    api.script({"search": [Answer([{"type": "text", "text": "Looking. "}, search], "pause_turn"), "Found."]})

    run()

    assert results()["search"]["passed"]


def test_a_fixed_result_is_returned_and_a_tool_without_one_is_the_answer(write_eval, run, api):
    schema = {"type": "object"}
    tools = [
        {"name": "stock", "description": "d", "input_schema": schema, "result": {"left": 3}},
        {"name": "order", "description": "d", "input_schema": schema},
    ]
    write_eval(
        {"buy": None}, app={"type": "claude", "tools": tools}, graders=[{"type": "tool_calls", "required": ["order"]}]
    )
    api.script({"buy": tool_call("stock"), '"left": 3': tool_call("order", count=3)})

    run()

    assert transcripts()["buy"]["output"] == [{"name": "order", "arguments": {"count": 3}}]
    assert results()["buy"]["passed"]


def test_scripted_turns_follow_one_another(write_eval, run, api):
    write_eval([{"id": "a", "input": "one", "turns": ["two", "three"], "expected": "5 messages"}])
    api.reply = lambda body: f"{len(body['messages'])} messages"

    run()

    assert results()["a"]["passed"]


def as_user(api):
    return [body for body in api.requests if body["model"] == USER["model"]]


def test_a_simulated_user_sees_only_speech_and_ends_the_conversation(agent, run, api):
    agent([{"id": "a", "vars": {"goal": "Get a table at seven"}, "expected": "Done."}], user=USER)
    api.script(
        {"starts": "A table, please", "A table": thinking("A secret plan", then=tool_call("book", time="19:00"))}
    )
    api.script({"booked": "Done.", "Done.": "[END]"})

    assert run().exit_code == 0
    seen = json.dumps(as_user(api))
    assert "Get a table at seven" in system_text(as_user(api)[0])
    assert "secret plan" not in seen and "19:00" not in seen
    assert "Get a table at seven" not in json.dumps([body for body in api.requests if body not in as_user(api)])
    assert results()["a"]["passed"] and results()["a"]["user_cost_usd"] > 0


def test_a_user_s_failure_is_an_error_and_one_who_never_leaves_runs_out_of_turns(write_eval, run, api):
    write_eval(
        [{"id": goal, "input": "hi", "vars": {"goal": goal}, "expected": "ok"} for goal in ("crash", "chatter")],
        user=USER,
    )
    api.reply = lambda body: http_error(400) if system_text(body).endswith("crash") else "ok"

    run()

    assert "simulated user failed" in results()["crash"]["error"]
    assert (results()["chatter"]["stop_reason"], len(transcripts()["chatter"]["messages"])) == ("max_turns", 8)


@either_protocol
def test_an_attachment_is_sent_and_stored_once(kind, write, write_eval, run, api):
    Image.new("RGB", (8, 8), "red").save(png := io.BytesIO(), "png")
    write("red.png", png.getvalue())
    write_eval([{"input": text, "expected": "ok", "attachments": ["red.png"]} for text in "ab"], app={"type": kind})

    assert run().exit_code == 0
    encoded = base64.b64encode(png.getvalue()).decode()
    assert all(encoded in json.dumps(body) for body in api.requests)
    assert [path.read_bytes() for path in Path("out/attachments").iterdir()] == [png.getvalue()]
    assert encoded not in Path("out/transcripts.jsonl").read_text(encoding="utf-8")


@pytest.mark.needs("bubblewrap")
def test_an_agent_that_hunts_for_the_answer_key_finds_none(write, write_eval, run, api, tmp_path):
    write("cases.csv", "id,input,expected\na,hunt,swordfish\n")
    write("notes.txt", "in the workspace")
    hunt = f"cat notes.txt {tmp_path}/cases.csv {tmp_path}/out/*; grep -rs sword . /tmp /sandbox; env; touch mine"
    app = {"type": "claude", "tools": [{"builtin": "bash"}]}
    write_eval([{"file": "cases.csv"}], app=app, workspace={"from": "."}, repeats=2)
    api.script({"hunt": tool_call("bash", command=hunt)})

    run()

    found = "".join(last_user_text(body) for body in api.requests)
    assert "in the workspace" in found
    assert "swordfish" not in found and "sk-ant" not in found
    assert [list(row["changes"]) for row in lines("out/transcripts.jsonl")] == [["mine"], ["mine"]]


def test_wrong_arguments_are_the_model_s_mistake_and_it_may_try_again(agent, run, api):
    agent({"slip": None}, graders=[{"type": "state", "value": {"bookings": ["7"]}}])
    api.script({"slip": tool_call("book", when="7"), "when": tool_call("book", time="7")})

    run()

    assert results()["slip"]["passed"]


def test_a_call_to_a_server_tool_can_be_forbidden(write_eval, run, api):
    app = {"type": "claude", "tools": [{"server": {"type": "web_search_20250305", "name": "web_search"}}]}
    write_eval({"a": None}, app=app, graders=[{"type": "tool_calls", "forbidden": ["web_search"]}])
    search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "x"}}
    api.reply = [search, {"type": "text", "text": "Found."}]

    run()

    assert results()["a"]["passed"] is False


@either_protocol
def test_a_pdf_is_sent_and_the_report_links_to_it(kind, write, write_eval, run, api):
    Image.new("RGB", (8, 8)).save(pdf := io.BytesIO(), "pdf")
    write("bill.pdf", pdf.getvalue())
    write_eval([{"input": "Total?", "expected": "ok", "attachments": ["bill.pdf"]}], app={"type": kind})

    assert run().exit_code == 0
    assert base64.b64encode(pdf.getvalue()).decode() in json.dumps(api.requests)
    [stored] = Path("out/attachments").iterdir()
    assert stored.suffix == ".pdf" and stored.name in Path("out/index.html").read_text(encoding="utf-8")


def test_each_turn_of_a_tool_loop_reads_the_earlier_ones_from_the_cache(write_eval, run, api):
    page = {"name": "page", "description": "d", "input_schema": {"type": "object"}, "result": "word " * 800}
    write_eval({"read": "ok"}, app={"type": "claude", "tools": [page], "max_turns": 5})
    api.reply = tool_call("page")

    run()

    usage, tokens = results()["read"]["usage"], 1000  # of one page
    assert usage["cache_creation_input_tokens"] // tokens == 4
    assert usage["cache_read_input_tokens"] // tokens == 1 + 2 + 3


@pytest.mark.needs("bubblewrap")
def test_state_files_and_test_suites_are_regraded_without_the_agent(write, write_eval, run, evalrunner, api):
    def expecting(time):
        graders = [
            {"type": "state", "value": {"bookings": [time]}},
            {"type": "file", "path": "note", "contains": time},
            {"type": "command", "run": ["grep", time, "note"]},
        ]
        app = {"type": "claude", "tools": [tool("book", "time"), {"builtin": "bash"}]}
        write_eval({"go": None}, app=app, state={"bookings": []}, workspace={}, graders=graders)

    write("tools.py", TOOLS)
    api.script(
        {"go": [*tool_call("book", time="19:00").content, *tool_call("bash", command="echo 19:00 >note").content]}
    )
    expecting("20:00")
    run()
    api.requests.clear()
    expecting("19:00")

    evalrunner("regrade", "out", "--out", "again")

    assert (results()["go"]["score"], results("again")["go"]["score"], api.requests) == (0, 1, [])


@pytest.mark.needs("bubblewrap")
def test_a_climb_improves_a_tool_s_description(write, write_eval, evalrunner, api):
    write("refund.md", "Does a thing.")
    refund = {"name": "refund", "description": {"file": "refund.md"}, "input_schema": {"type": "object"}}
    words = "lamp kettle sofa rug clock mirror desk vase stool quilt radio tent drum kite oven sink fan mug pan bed"
    cases = dict.fromkeys(words.split(), "refund")
    write_eval(cases, app={"type": "claude", "tools": [refund]}, graders=[{"type": "tool_calls"}])
    proposer = {"type": "command", "run": ["sh", "-c", "echo Gives money back. > refund.md; echo It was vague"]}
    climb = {"eval": "eval.yaml", "targets": [{"file": "refund.md"}], "proposer": proposer, "rounds": 1}
    write("hillclimb.yaml", climb | {"objective": {"maximize": "score"}, "budget_usd": 5})
    api.reply = lambda body: tool_call("refund") if "money" in body["tools"][0]["description"] else "I cannot help."

    done = json.loads(evalrunner("hillclimb", "hillclimb.yaml", "--out", "climb", "--json").stdout)

    assert (done["verdict"], done["baseline"]["score"], done["best"]["score"]) == ("merge", 0, 1)
    assert Path("refund.md").read_text(encoding="utf-8") == "Gives money back.\n"


def test_arguments_that_break_the_schema_never_reach_the_tool(agent, run, api):
    agent({"slip": None}, graders=[{"type": "state", "value": {"bookings": ["7"]}}])
    api.script({"slip": tool_call("book", time=7), "$.time: 7 is not of type": tool_call("book", time="7")})

    run()

    assert transcripts()["slip"]["state"] == {"bookings": ["7"]}
