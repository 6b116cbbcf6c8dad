"""The typed settings follow the schema, and a new type of grader or app needs only its class and its schema entry."""

import json
from copy import deepcopy
from dataclasses import MISSING, dataclass, fields

import msgspec
import pytest

from evalrunner import settings
from evalrunner.apps import APPS, AppOptions
from evalrunner.apps.program import Program
from evalrunner.config import load_eval
from evalrunner.documents import validation
from evalrunner.graders import GRADERS
from evalrunner.graders.base import verdict
from evalrunner.graders.judging import Asking, user_message
from evalrunner.llm.structured import object_schema
from evalrunner.records import Reply
from evalrunner.running import estimate
from evalrunner.schema_files import schema

ROOT = schema("eval")
KEYS, DEFINITIONS = ROOT["properties"], ROOT["$defs"]
DERIVED = {"grading_rules", "answer_columns", "python_app_columns", "version_parts", "graded_again"}
RECORDS = {
    settings.Settings: ROOT,
    settings.Limits: KEYS["limits"],
    settings.Gates: KEYS["gates"],
    settings.UserSettings: KEYS["user"],
    settings.WorkspaceSettings: KEYS["workspace"],
    settings.Price: KEYS["prices"]["additionalProperties"],
    settings.Subset: KEYS["subsets"]["additionalProperties"],
}


def defaults_of(kind):
    if issubclass(kind, settings.Record):
        found = {field.encode_name: field for field in msgspec.structs.fields(kind)}
    else:
        found = {field.name: field for field in fields(kind)}
    unset = (MISSING, msgspec.NODEFAULT)
    return {
        name: each.default if each.default_factory in unset else each.default_factory() for name, each in found.items()
    }


def kinds_and_schemas():
    for kind, described in RECORDS.items():
        yield pytest.param(kind, described, id=kind.__name__)
    for role, kinds in (("app", APPS), ("grader", GRADERS)):
        assert list(kinds) == DEFINITIONS[role]["properties"]["type"]["enum"]
        for name, kind in kinds.items():
            yield pytest.param(kind, DEFINITIONS[f"{role}_{name}"], id=f"{role}_{name}")


@pytest.mark.parametrize(("kind", "described"), list(kinds_and_schemas()))
def test_fields_and_defaults_are_those_of_the_schema(kind, described):
    defaults, keys = defaults_of(kind), described["properties"]
    not_options = DERIVED | {"form"} | ({"platform"} if described is DEFINITIONS["app_openai"] else set())
    not_options |= {"api"} if described is DEFINITIONS["app_claude"] else set()

    assert defaults.keys() - not_options == keys.keys() - {"cases", "extends"}
    for name in (name for name in keys if "default" in keys[name]):
        if isinstance(defaults[name], settings.Record):
            assert defaults[name] == type(defaults[name]).of(keys[name]["default"])
        else:
            assert json.loads(json.dumps(defaults[name])) == keys[name]["default"], name


def test_a_gate_that_is_too_large_to_store_is_refused_before_the_run(write_eval, run):
    write_eval({"q": "a"}, gates={"max_cost_usd": 1e30})

    result = run()

    assert result.exit_code == 2
    assert "max_cost_usd" in result.stderr


@pytest.fixture
def register(monkeypatch):
    """Adds a type, with a schema entry that is a copy of another's."""

    def register(role, name, kind, like):
        entry, union = deepcopy(DEFINITIONS[f"{role}_{like}"]), deepcopy(DEFINITIONS[role])
        entry["properties"]["type"]["const"] = name
        union["properties"]["type"]["enum"].append(name)
        is_it = {"required": ["type"], "properties": {"type": {"const": name}}}
        union["allOf"].append({"if": is_it, "then": {"$ref": f"#/$defs/{role}_{name}"}})
        monkeypatch.setitem(DEFINITIONS, f"{role}_{name}", entry)
        monkeypatch.setitem(DEFINITIONS, role, union)
        monkeypatch.setattr(validation, "_COMPILED", {})  # compiled from the schema as it was
        monkeypatch.setitem(GRADERS if role == "grader" else APPS, name, kind)

    return register


@dataclass(frozen=True, kw_only=True)
class Polite(Asking):
    threshold: float = 1
    show_expected: bool = True

    async def grade(self, job):
        message, form = user_message(job, self.answer(job)), object_schema({"polite": {"type": "boolean"}})
        is_polite, _ = await self.ask(job, "Is it polite?", message, form, lambda data: data["polite"])
        return verdict(is_polite, "")


POLITE = {"type": "polite", "model": "claude-opus-5-6"}
RECORDED = [{"id": "a", "input": "Hello", "output": "@thanks"}]


class TestANewJudge:
    @pytest.fixture(autouse=True)
    def registered(self, register):
        register("grader", "polite", Polite, like="judge")

    def test_may_not_judge_its_own_model(self, write_eval, evalrunner):
        result = evalrunner("check", write_eval({"q": "a"}, models=["claude-opus-5-6"], graders=[POLITE]))

        assert result.exit_code == 2
        assert "is also a model under test" in result.stderr

    def test_needs_credentials_before_anything_runs(self, write_eval, run, tmp_path):
        write_eval(RECORDED, app={"type": "recorded"}, graders=[POLITE | {"api_key_env": "POLITE_KEY"}])

        result = run()

        assert result.exit_code == 2
        assert "POLITE_KEY" in result.stderr
        assert not (tmp_path / "out/results.jsonl").exists()

    def test_is_in_the_estimate(self, write_eval):
        path = write_eval(RECORDED, app={"type": "recorded"}, graders=[POLITE])

        expected = estimate(load_eval(path))

        assert expected.cost_usd.low > 0
        assert expected.second_calls == 1

    def test_grades_and_is_asked_for_a_second_opinion(self, write_eval, run, api):
        write_eval(RECORDED, app={"type": "recorded"}, graders=[POLITE])
        api.script({"@thanks": {"polite": True}})

        [summary] = json.loads(run("--json").stdout)["variants"]

        assert (summary["score"], len(api.requests)) == (1, 2)
        assert summary["judge_cost_usd"] > 0


class Echo(Program):
    async def call(self, given, task, exchange):
        return Reply(given)


@dataclass(frozen=True, kw_only=True)
class EchoOptions(AppOptions):
    def open(self, variant, context):
        return Echo(variant, context)

    def how_to_report(self, aspect, cases):
        return "use another app"


def test_a_new_app_runs_and_refuses_a_grader_that_it_cannot_report_to(register, write_eval, run):
    register("app", "echo", EchoOptions, like="python")

    write_eval({"q": "q"}, app={"type": "echo"})
    assert json.loads(run("--json").stdout)["variants"][0]["score"] == 1

    write_eval({"q": "q"}, app={"type": "echo"}, graders=[{"type": "cost", "max_usd": 1}])
    assert "this echo app reports no cost for the cost grader" in run(out="other").stderr
