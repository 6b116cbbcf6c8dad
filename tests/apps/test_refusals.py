"""Mistakes in an agent's eval that would otherwise show only after the trials were paid for."""

import pytest

CODE = """
    import functools

    def book(time, state): ...
    def answer(input, client): ...
    def grade(output, reply): ...

    def with_client(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            return function(*args, client="mine", **kwargs)
        return wrapper

    supplied = with_client(answer)
"""
CAT = {"type": "command", "run": ["cat"]}
NO_TYPE = {"type": "object", "properties": {"a": {"type": "text"}}}
STORED = {"type": "image", "source": {"type": "stored", "media_type": "image/png", "path": "attachments/a.png"}}


def booking(*properties, function="code_.py:book"):
    schema = {"type": "object", "properties": {name: {} for name in properties}}
    tool = {"name": "book", "description": "d", "input_schema": schema, "function": function}
    return {"app": {"type": "claude", "tools": [tool]}, "state": {}}


def graded_by(kind, **options):
    return {"graders": [{"type": kind, **options}]}


MISTAKES = {
    'did you mean "book"': booking("time") | graded_by("tool_calls", forbidden=["bok"]),
    'no tool named "buy"': booking("time") | graded_by("tool_calls", required=[{"name": "buy"}]),
    "no parameter for `guests`": booking("time", "guests"),
    "input_schema of the tool t is not valid": {
        "app": {"type": "claude", "tools": [{"name": "t", "description": "d", "input_schema": NO_TYPE, "result": 1}]}
    },
    "needs `time`": booking("when"),
    "takes `state`": {"app": booking("time")["app"]},
    "no database": booking("time", function="broken.py:book"),
    "needs `client`": {"app": {"type": "python", "function": "code_.py:answer"}},
    "needs `reply`": graded_by("python", function="code_.py:grade"),
    "no tool of the app can change": {"state": {}} | graded_by("state"),
    "reports no end state": {"app": CAT, "state": {}} | graded_by("state"),
    "reports no cost": {"app": CAT | {"relay": False}} | graded_by("cost", max_usd=1),
    "needs the price of local": {"app": {"type": "openai"}, "models": ["local"]} | graded_by("cost", max_usd=1),
    "reports no latency": {"app": {"type": "recorded"}, "cases": [{"output": "a"}]} | graded_by("latency", max_s=1),
    'no program "no-such-agent"': {"app": CAT | {"run": ["no-such-agent"]}, "workspace": {}},
    'no program "no-such-suite"': {"workspace": {}} | graded_by("command", run=["no-such-suite"]),
    '"q" gives an empty prompt': {"app": {"type": "claude", "prompt": "{% if input == 'x' %}x{% endif %}"}},
    '"blank" gives an empty prompt': {"cases": [{"id": "blank", "input": " ", "expected": "a"}]},
    "some run's folder": {"cases": [{"input": [{"role": "user", "content": [STORED]}], "expected": "a"}]},
}


@pytest.mark.parametrize("message", MISTAKES)
def test_it_is_refused_before_any_call(message, write, write_eval, run, api):
    write("code_.py", CODE)
    write("broken.py", "raise RuntimeError('no database')")
    write_eval(**{"cases": {"q": "a"}} | MISTAKES[message])

    result = run()

    assert (result.exit_code, api.requests) == (2, [])
    assert message in result.stderr


def test_a_parameter_that_a_decorator_supplies_is_not_missing(write, write_eval, run):
    write("code_.py", CODE)
    write_eval({"q": "a"}, app={"type": "python", "function": "code_.py:supplied"})

    assert run().exit_code == 0
