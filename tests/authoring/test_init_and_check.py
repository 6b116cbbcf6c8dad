import json
from pathlib import Path

import pytest
import yaml

from evalrunner.authoring import skill
from tests.fake_api import http_error, last_user_text, system_text


def test_the_scaffold_runs_with_no_key_and_both_files_validate(evalrunner):
    assert evalrunner("init", "my eval: 1").exit_code == 0

    summary = json.loads(evalrunner("run", "my eval: 1/eval.yaml", "--json").stdout)

    assert summary["name"] == "my eval: 1"
    assert summary["variants"][0]["trials"]["graded"] == 8
    assert 0 < summary["variants"][0]["score"] < 1
    assert evalrunner("check", "my eval: 1/hillclimb.yaml").exit_code == 0


def test_the_wrong_file_or_a_mistyped_command_gets_one_message(evalrunner):
    evalrunner("init", ".")

    for command, said in {
        "run hillclimb.yaml": "hillclimb.yaml: this is a climb's file",
        "hillclimb eval.yaml": "eval.yaml: this is an eval",
        "rnu eval.yaml": "Did you mean 'run'?",
    }.items():
        result = evalrunner(*command.split())
        assert (result.exit_code, said in result.stderr, "unknown key" in result.stderr) == (2, True, False)


@pytest.mark.parametrize("name", ["eval", "hillclimb"])
def test_an_editor_finds_the_schema_beside_the_file(evalrunner, name):
    evalrunner("init", "e")

    reference = Path(f"e/{name}.yaml").read_text("utf-8").splitlines()[0].partition("$schema=")[2]

    assert not Path(reference).is_absolute()
    assert "properties" in json.loads(Path("e", reference).read_bytes())


def test_init_overwrites_nothing(evalrunner, write):
    mine = write("e/app.py", "mine")

    result = evalrunner("init", "e")

    assert result.exit_code == 2
    assert list(Path("e").iterdir()) == [Path("e/app.py")]
    assert mine.read_text("utf-8") == "mine"


def test_check_lists_what_changed_since_a_run_and_the_mix(evalrunner, write_eval, run):
    def case(name, **more):
        return {"id": name, "input": name, "expected": "x", "output": "x", "source": "ticket"} | more

    write_eval([case(name) for name in "abcd"], app={"type": "recorded"})
    run()
    now = [case("a", tags=["t"]), case("b", expected="y"), case("c", retired="old"), case("e", source="synthetic")]
    write_eval(now, app={"type": "recorded"}, graders=[{"type": "exact", "case_sensitive": False}])

    result = json.loads(evalrunner("check", "eval.yaml", "--since", "out", "--json").stdout)

    changes = {"added": ["e"], "changed": ["b"], "retired": ["c"], "removed": ["d"], "graders_changed": ["exact"]}
    assert result["since"] == {"run_dir": "out"} | changes
    assert (result["sources"], result["tags"]) == ({"ticket": 2, "synthetic": 1}, {"t": 1})
    assert "1 retired: c" in evalrunner("check", "eval.yaml", "--since", "out").stdout


def opinion(ambiguous=False, unfair=False):
    return {name: {"evidence": f"why {name}", "holds": holds} for name, holds in locals().items()}


def test_only_an_audit_calls_a_model_and_a_case_it_could_not_read_is_not_called_sound(evalrunner, write_eval, api):
    write_eval({"2+2": "4", "a big number": "7", "lost": "1"}, app={"type": "claude", "system": "Do sums."})
    api.script({"2+2": opinion(), "a big number": opinion(ambiguous=True), "lost": http_error(400)})
    assert evalrunner("check", "eval.yaml").exit_code == 0
    assert api.requests == []

    result = evalrunner("check", "eval.yaml", "--audit", "claude-opus-5-6")

    assert "1 of 2 cases questioned" in result.stdout
    assert "a big number [ambiguous_case]: why ambiguous" in result.stdout
    assert "1 not read: lost" in result.stdout
    assert result.exit_code == 3
    assert all("Do sums." in system_text(body) and "<expected>" in last_user_text(body) for body in api.requests)


def test_an_audit_is_shown_the_columns_that_the_app_reads_and_no_others(evalrunner, write, write_eval, api):
    write("app.py", "def answer(input, vars):\n    return vars['plan']\n")
    case = {"input": "Which plan?", "expected": "a", "vars": {"plan": "gold", "notes": "private"}}
    write_eval([case], app={"type": "python", "function": "app.py:answer"})
    api.reply = lambda body: opinion()

    assert evalrunner("check", "eval.yaml", "--audit", "claude-opus-5-6").exit_code == 0

    [sent] = map(last_user_text, api.requests)
    assert ("gold" in sent, "private" in sent) == (True, False)


def test_the_skill_is_written_where_agents_look_and_updated_unless_it_was_edited(evalrunner, monkeypatch):
    ours, shared = (Path(top, "skills/evalrunner/SKILL.md") for top in (".claude", ".agents"))
    with monkeypatch.context() as patch:
        patch.setattr(skill, "_SOURCE", Path("old/evalrunner"))
        Path("old/evalrunner").mkdir(parents=True)
        Path("old/evalrunner/SKILL.md").write_text("An older version\n", encoding="utf-8")
        evalrunner("init", "--skill")

    assert evalrunner("init", "--skill").exit_code == 0
    text = ours.read_text("utf-8")
    front = yaml.safe_load(text.split("---\n")[1])
    assert (front["name"], len(front["description"]) <= 1024, shared.read_text("utf-8")) == ("evalrunner", True, text)
    assert (ours.parent / "references/configs.md").is_file()
    ours.write_bytes(text.replace("\n", "\r\n").encode())
    assert "up to date" in evalrunner("init", "--skill").stderr

    shared.write_text(text + "Our own rule\n", encoding="utf-8")
    refused = evalrunner("init", "--skill")
    assert (refused.exit_code, str(shared) in refused.stderr) == (2, True)
    assert shared.read_text("utf-8").endswith("Our own rule\n")
