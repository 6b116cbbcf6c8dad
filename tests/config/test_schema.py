import json
from contextlib import suppress
from copy import deepcopy

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from PIL import Image

from evalrunner.config import load_eval
from evalrunner.errors import InputError
from evalrunner.schema_files import schema, schema_path

WRITTEN_BY_USERS = [name for name in ("eval", "hillclimb") if schema_path(name).exists()]

CASE = {
    "id": "a",
    "input": "q",
    "expected": "1",
    "tags": ["t"],
    "vars": {"city": "Paris", "output": "1"},
    "graders": [{"type": "contains", "value": ["x"]}],
    "rubric": ["Is kind"],
    "turns": ["more"],
    "state": {"n": 1},
    "workspace": {"files": {"a": "text.md"}},
    "attachments": ["dot.png"],
}
EVERYTHING = {
    "name": "all",
    "cases": [CASE, {"file": "rows.jsonl", "columns": {"input": "input"}, "tags": ["u"]}],
    "app": {
        "type": "claude",
        "system": {"file": "text.md"},
        "prompt": "{{ city | upper }} {{ input }}",
        "tools": [{"name": "t", "function": "code.py:f", "input_schema": {}}, {"builtin": "bash"}],
    },
    "variants": {
        "a": {"params": {"x": 1}},
        "b": {"type": "http", "url": "http://localhost/{{ model }}", "body": {"q": "{{ input }}"}, "output": "$.a"},
        "c": {"type": "command", "run": ["cat"], "env": {"A": "b"}, "cwd": "."},
    },
    "graders": [
        {"type": "label", "labels": ["1"]},
        {"type": "json", "schema": {}},
        {"type": "command", "run": ["python", "code.py"]},
        {"type": "judge", "model": "j", "rubric": [{"claim": "Is true", "weight": 2}]},
        {"type": "pairwise", "model": "j", "baseline": "city"},
    ],
    "models": ["m"],
    "repeats": 2,
    "user": {"model": "u", "goal": "{{ city }}"},
    "workspace": {"hidden": {"b": "text.md"}, "read_only": ["/opt"], "sandbox": "none"},
    "limits": {"budget_usd": 1},
    "gates": {"min_score_by_tag": {"t": 0.5}, "all_pass": ["u"], "no_regression": "old"},
    "subsets": {"s": {"tags": ["t"]}},
}
WORDS = ["", " ", "a", "\0", "x" * 300, "{{", "{{ x }}", "${X}", "[", "*", "text.md"]
WORDS += ["type", "file", "claude", "recorded", "python", "judge", "repeat", "expected", "role", "content"]
VALUES = st.recursive(
    st.sampled_from([None, True, 0, -1, 1.5, 10**30, *WORDS]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(WORDS), inner, max_size=2),
    max_leaves=3,
)
quickly = settings(
    max_examples=80, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck), database=None
)


def subschemas(node):
    yield node
    inner = [node.get(key) for key in ("items", "additionalProperties", "then", "else")]
    inner += [*node.get("properties", {}).values(), *node.get("$defs", {}).values()]
    for child in inner + [form for key in ("allOf", "anyOf", "oneOf") for form in node.get(key, ())]:
        if isinstance(child, dict):
            yield from subschemas(child)


def spots(data):
    for key in data if isinstance(data, dict) else range(len(data)) if isinstance(data, list) else ():
        yield data, key
        yield from spots(data[key])


@st.composite
def damaged(draw, original):
    data = deepcopy(original)
    for _ in range(draw(st.integers(1, 2))):
        parent, key = draw(st.sampled_from(list(spots(data))))
        if draw(st.integers(0, 4)):
            parent[key] = draw(VALUES)
        else:
            del parent[key]
    return data


@pytest.fixture
def files(tmp_path, write):
    write("text.md", "Hello")
    write("code.py", "def f(): ...")
    write("rows.jsonl", [CASE | {"id": "b"}])
    Image.new("1", (1, 1)).save(tmp_path / "dot.png")


@pytest.mark.parametrize("name", WRITTEN_BY_USERS)
def test_every_key_is_described(name):
    Draft202012Validator.check_schema(schema(name))

    for node in subschemas(schema(name)):
        if node.get("additionalProperties") is False or "description" in node:
            assert [
                key for key, rule in node.get("properties", {}).items() if len(rule.get("description", "")) < 10
            ] == []


def test_an_eval_with_everything_loads_and_satisfies_an_editor(files, write):
    Draft202012Validator(schema("eval")).validate(EVERYTHING)

    assert len(load_eval(write("eval.yaml", json.dumps(EVERYTHING))).cases) == 2


def test_a_function_may_have_a_name_in_any_script(files, write):
    config = EVERYTHING | {
        "graders": [*EVERYTHING["graders"], {"type": "python", "function": "code.py:évaluer", "name": "é"}]
    }

    assert load_eval(write("eval.yaml", json.dumps(config)))


@pytest.mark.parametrize(
    ("context", "cause"),
    [
        (["city", {"fil": "text.md"}], 'unknown key "fil" in graders[0].context[1]'),
        ([[]], "context[0] must be text or"),
    ],
)
def test_a_problem_is_explained_by_the_form_that_was_meant(files, write, context, cause):
    config = EVERYTHING | {"graders": [{"type": "judge", "model": "m", "rubric": ["Is kind"], "context": context}]}

    with pytest.raises(InputError) as raised:
        load_eval(write("eval.yaml", json.dumps(config)))

    assert cause in str(raised.value)


@quickly
@given(damaged(EVERYTHING))
def test_no_config_gives_a_traceback(files, write, config):
    with suppress(InputError):
        assert load_eval(write("eval.yaml", json.dumps(config))).cases


@quickly
@given(damaged(CASE | {"id": "b", "repeat": 0, "source": "ticket", "retired": ""}), st.booleans())
def test_no_row_gives_a_traceback(files, write, row, recorded):
    write("rows.jsonl", [row, row | {"repeat": 1}] if recorded else [row])
    changes = {"app": {"type": "recorded", "messages": "city"}, "variants": {}, "models": [], "repeats": 1}

    with suppress(InputError):
        assert load_eval(write("eval.yaml", json.dumps(EVERYTHING | (changes if recorded else {})))).cases
