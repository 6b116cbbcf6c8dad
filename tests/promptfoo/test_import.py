import copy
import json
from pathlib import Path

import pytest
import yaml

from evalrunner.config import load_eval
from evalrunner.promptfoo import importing
from tests.fake_api import KEY, OPENAI_KEY

HAIKU = "anthropic:messages:claude-haiku-5-5"
PARIS = {"type": "contains", "value": "Paris"}
CONTAINS = PARIS | {"verbatim": True}
CONFIG = {"prompts": ["About {{q}}"], "providers": [HAIKU], "tests": [{"vars": {"q": "France"}, "assert": [PARIS]}]}


@pytest.fixture
def convert(evalrunner, write):
    """Imports text, or CONFIG with some keys replaced, into ./out."""
    return lambda text=None, **keys: evalrunner("import", write("pf.yaml", text or CONFIG | keys), "--out", "out")


def written(name):
    return yaml.safe_load(Path("out", name).read_bytes())


def test_the_eval_reads_as_a_person_would_write_it(convert, evalrunner):
    result = convert("""
        description: Capitals
        prompts: ["The capital of {{country}}?"]
        providers: [anthropic:messages:claude-haiku-5-5, anthropic:claude-sonnet-5-6]
        defaultTest:
          assert: [{type: not-icontains, value: sorry, metric: confident}]
        tests:
          - description: france
            vars: {country: France, expected: Paris}
            metadata: {region: europe}
            assert: [{type: contains, value: "{{expected}}"}]
          - vars: {country: "1e3"}
    """)

    assert result.exit_code == 0
    assert written("eval.yaml") == {
        "name": "capitals",
        "description": "Capitals",
        "cases": [{"file": "cases.yaml"}],
        "app": {"type": "claude", "prompt": "The capital of {{input.country}}?"},
        "models": ["claude-haiku-5-5", "claude-sonnet-5-6"],
        "graders": [
            {
                "type": "contains",
                "name": "confident",
                "value": "sorry",
                "case_sensitive": False,
                "verbatim": True,
                "negate": True,
            }
        ],
    }
    assert written("cases.yaml")[0] == {
        "id": "france",
        "tags": ["region:europe"],
        "input": {"country": "France"},
        "vars": {"expected": "Paris"},
        "graders": [CONTAINS],
    }
    assert "'1e3'" in Path("out/cases.yaml").read_text(encoding="utf-8")
    assert evalrunner("check", "out/eval.yaml").exit_code == 0


def test_whatever_is_left_out_is_listed_with_its_line(convert, evalrunner):
    result = convert("""
        prompts: ["About {{q}}"]
        providers:
          - id: anthropic:messages:claude-haiku-5-5
            config: {temperature: 0, max_tokens: 500}
          - {id: "openai:gpt-4o", delay: 100}
        tests:
          - vars: {q: a}
            assert:
              - {type: contains, value: a}
              - {type: bleu, value: a}
          - vars: {q: b}
            assert: [{type: javascript, value: context.providerResponse.cached}]
          - vars: {q: c}
            providerOutput: fixed
            assert: [{type: contains, value: c}]
          - vars: {q: d}
            threshold: 0.5
            assert: [{type: contains, value: d}, {type: llm-rubric, value: Is kind}]
        extensions: [file://hooks.js]
    """)

    assert result.exit_code == 3
    listed = result.stderr.partition("Not converted:")[2].splitlines()
    causes = {4: "temperature", 5: "delay", 10: "bleu", 12: "providerResponse", 14: "providerOutput"}
    for line, cause in (causes | {17: "threshold", 19: "extensions"}).items():
        assert any(f"pf.yaml:{line}:" in text and cause in text for text in listed)
        assert cause in Path("out/eval.yaml").read_text(encoding="utf-8").partition("name:")[0]
    assert written("eval.yaml")["variants"]["claude-haiku-5-5"] == {"model": "claude-haiku-5-5", "max_tokens": 500}
    assert [case["tags"] for case in written("cases.yaml")] == [["partly-imported"]] * 4
    assert ["retired" in case for case in written("cases.yaml")] == [True, True, True, False]
    assert evalrunner("check", "out/eval.yaml").exit_code == 0


HTTP = {"id": "https://app.test", "config": {"body": {"q": "{{prompt}}"}}}
JUDGED = {"vars": {"q": "a"}, "assert": [PARIS, {"type": "llm-rubric", "value": "Kind", "provider": "vertex:pro"}]}


@pytest.mark.parametrize(
    ("keys", "marked"),
    [
        ({"prompts": ["file://code.js"]}, "app.prompt"),
        ({"prompts": ["{{q}}", "{% broken %}"]}, "variants.prompt-2.prompt"),
        ({"prompts": ["file://code.js"], "providers": [HTTP]}, "app.prompt"),
        ({"prompts": ["file://code.js"], "providers": ["echo"]}, "app.prompt"),
        ({"providers": ["file://code.js"]}, "app.type"),
        ({"providers": ["file://lost.yaml"]}, "app.type"),
        ({"prompts": ["file://lost.txt"]}, "app.prompt"),
        ({"tests": "file://lost.csv"}, "cases[0].file"),
        ({"defaultTest": "file://lost.yaml"}, "graders[1].type"),
        ({"defaultTest": {"assert": [{"type": "bleu", "value": "a"}]}}, "graders[1].type"),
        ({"providers": ["azure:chat:prod"]}, "app.base_url"),
        ({"providers": []}, "app.type"),
        ({"tests": "file://code.js"}, "cases[0].file"),
        ({"tests": [JUDGED]}, "graders[1].model"),
    ],
)
def test_what_cannot_be_converted_is_marked_and_never_runs(convert, evalrunner, write, api, keys, marked):
    write("code.js", "module.exports = () => 'hi';")

    assert convert(**keys).exit_code == 3

    lines = Path("out/eval.yaml").read_text(encoding="utf-8").splitlines()
    line = next(n for n, text in enumerate(lines) if "TODO: " in text)
    for command in ("check", "run"):
        result = evalrunner(command, "out/eval.yaml")
        (problem,) = (text for text in result.stderr.splitlines() if "still to be written" in text)
        assert result.exit_code == 2
        assert f"eval.yaml:{line}:" in problem
        assert f"{marked} is still to be written: pf.yaml:" in problem
    assert not api.requests


def test_what_converts_runs_but_no_case_passes_for_a_check_that_it_lost(convert, evalrunner, api):
    api.reply = lambda body: "Paris"
    lost_checks = [{"type": "bleu", "value": "a"}, "file://a.yaml", {"type": "python", "value": "file://b.py"}]
    tests = [{"vars": {"q": str(n)}, "assert": [PARIS, check]} for n, check in enumerate(lost_checks)]

    imported = convert(
        providers=["vertex:pro", "file://c.py", HAIKU, {"id": "echo", "transform": "output.trim()"}],
        tests=[*CONFIG["tests"], *tests, {"vars": {"q": "file://d.txt"}}, "file://e.csv"],
        scenarios=["file://f.yaml", {"config": [{"vars": {"q": "b"}}], "tests": "file://g.yaml"}],
    )
    result = evalrunner("run", "out/eval.yaml", "--json")

    assert (imported.exit_code, imported.stderr.count("there is no file")) == (3, 7)
    assert ["retired" in case for case in written("cases.yaml")] == [False, True, True, True]
    assert [variant["trials"]["passed"] for variant in json.loads(result.stdout)["variants"]] == [1]


def test_claude_on_bedrock_and_vertex(convert, evalrunner, write, api, monkeypatch):
    api.reply = lambda body: "Paris"
    for name, value in {
        "ANTHROPIC_BEDROCK_BASE_URL": api.url,
        "AWS_BEARER_TOKEN_BEDROCK": KEY,
        "AWS_REGION": "us-west-2",
        "AWS_EC2_METADATA_DISABLED": "true",
    }.items():
        monkeypatch.setenv(name, value)
    profile = "bedrock:arn:aws:bedrock:us-west-2:1:application-inference-profile/"
    providers = [
        {"id": "bedrock:us.anthropic.claude-haiku-5-5", "label": "aws", "config": {"region": "us-west-2"}},
        "bedrock:messages:anthropic.claude-haiku-5-5",
        "vertex:claude-haiku-4-5@20251001",
        {"id": profile + "a", "config": {"inferenceModelType": "claude"}},
        {"id": profile + "b", "config": {"inferenceModelType": "nova"}},
        "bedrock:kb:us.anthropic.claude-haiku-5-5",
    ]

    assert "set AWS_REGION to us-west-2" in convert(providers=providers).stderr

    platforms = [variant["platform"] for variant in written("eval.yaml")["variants"].values()]
    assert platforms == ["bedrock", "bedrock-mantle", "vertex", "bedrock"]
    settings = written("eval.yaml")
    result = evalrunner("run", write("out/eval.yaml", settings | {"variants": {"aws": settings["variants"]["aws"]}}))
    assert result.exit_code == 0, result.stderr
    assert [body["model"] for body in api.requests] == ["us.anthropic.claude-haiku-5-5"]


def test_an_openai_model_gets_promptfoos_default_temperature(convert):
    convert(providers=["openai:gpt-4o"])

    assert written("eval.yaml")["app"]["params"] == {"temperature": 0}


def test_a_model_that_omits_the_defaults_gets_no_temperature(convert):
    convert(providers=[{"id": "openai:gpt-4o", "config": {"omitDefaults": True}}])

    assert "params" not in written("eval.yaml")["app"]


def test_a_reasoning_model_gets_no_temperature(convert):
    cold = {"temperature": 0, "apiHost": "shop.openai.azure.com"}
    providers = [{"id": name, "config": cold} for name in ("openai:gpt-4o", "openai:o3-mini")]

    convert(providers=[*providers, {"id": "azure:chat:prod", "config": cold | {"isReasoningModel": True}}])

    assert ["params" in variant for variant in written("eval.yaml")["variants"].values()] == [True, False, False]


def test_an_eval_runs_once_its_mark_is_replaced(convert, evalrunner, write, api):
    write("code.py", "def prompt(context): ...")
    api.reply = lambda body: "Paris" if "Capital of France" in str(body) else "no"
    convert(prompts=["file://code.py:prompt"])
    settings = written("eval.yaml")
    settings["app"]["prompt"] = "Capital of {{ input.q }}"

    result = evalrunner("run", write("out/eval.yaml", settings), "--json")

    assert json.loads(result.stdout)["variants"][0]["trials"]["passed"] == 1


def test_azure_and_the_responses_api_are_called_as_promptfoo_calls_them(convert, evalrunner, api, monkeypatch):
    monkeypatch.setenv("AZURE_API_KEY", OPENAI_KEY)
    api.reply = lambda body: "Paris"
    azure = {"id": "azure:chat:prod", "config": {"apiBaseUrl": api.url, "apiVersion": "2024-10-21"}}
    settings = {"instructions": "Be brief", "reasoning": {"effort": "low"}, "max_output_tokens": 50}
    assert convert(providers=[azure, {"id": "openai:responses:gpt-6-sol", "config": settings}]).exit_code == 0

    result = evalrunner("run", "out/eval.yaml", "--json")

    assert [variant["trials"]["passed"] for variant in json.loads(result.stdout)["variants"]] == [1, 1]
    (sent,) = (body for body in api.requests if body["model"] == "gpt-6-sol")
    assert "Be brief" in str(sent)
    assert (sent["reasoning"]["effort"], sent["max_output_tokens"]) == ("low", 50)


def test_azures_other_addresses(convert):
    host = {"apiHost": "shop.openai.azure.com"}
    providers = [
        {"id": "azureopenai:chat:a", "config": host},
        {"id": "azure:responses:b", "config": {"apiHost": "old.test", "apiBaseUrl": "https://shop.openai.azure.com"}},
        {"id": "azure:chat:c", "config": host | {"apiVersion": "v1"}},
    ]

    assert convert(providers=providers).exit_code == 0

    assert [variant["base_url"] for variant in written("eval.yaml")["variants"].values()] == [
        "https://shop.openai.azure.com/openai/deployments/a?api-version=2024-12-01-preview",
        "https://shop.openai.azure.com/openai/v1/responses?api-version=preview",
        "https://shop.openai.azure.com/openai/v1",
    ]


def test_only_a_setting_that_changes_the_test_retires_its_case(convert):
    result = convert("""
        tags: {suite: nightly}
        outputPath: results.json
        prompts: ["{{q}}"]
        providers: [echo]
        defaultTest: {options: {timeout: 60000}}
        tests:
          - {vars: {q: a}, name: plain, metadata: {rows: {a: 1}}, options: {storeOutputAs: first}}
          - {vars: {q: "{{first}}"}}
          - {vars: {q: b}, options: {transformVars: vars}}
          - {vars: {q: c}, assert: [{type: llm-rubric, value: {an: object}}]}
    """)

    cases = written("cases.yaml")
    assert ["retired" in case for case in cases] == [False, True, True, True]
    assert cases[0]["tags"] == ["suite:nightly"]
    for said in ("`timeout`", "`name`", "`rows`", "`outputPath`", "`storeOutputAs`", "`transformVars`", "llm-rubric"):
        assert said in result.stderr


def test_assertions_that_ask_a_model_say_which_are_only_near(convert, evalrunner):
    checks = [{"type": "context-faithfulness"}, {"type": "factuality", "value": "Paris"}]

    result = convert(prompts=["{{context}}"], tests=[{"vars": {"context": "It is Paris"}, "assert": checks}])

    grounded, judge = written("eval.yaml")["graders"]
    assert (grounded["type"], grounded["context"], grounded["threshold"]) == ("grounded", "context", 0.5)
    assert judge["rubric"][0].endswith(": Paris")
    assert (result.exit_code, result.stderr.count("near equivalent")) == (0, 2)
    assert evalrunner("check", "out/eval.yaml").exit_code == 0


@pytest.mark.parametrize(("provider", "extract", "code"), [(HTTP, "$.answer", 0), (HAIKU, None, 3)])
def test_a_judge_reads_the_field_that_a_transform_picks_from_data(convert, provider, extract, code):
    check = {"type": "llm-rubric", "value": "Is kind", "transform": "output.answer"}

    result = convert(providers=[provider], tests=[{"vars": {"q": "a"}, "assert": [check]}])

    assert (written("eval.yaml")["graders"][0].get("extract"), result.exit_code) == (extract, code)


def test_a_row_that_is_left_out_is_listed_with_its_line(convert, write):
    write("tests.csv", "q,__expected\na,contains: a\nb,bleu(0.8): b\n")

    result = convert(tests="file://tests.csv")

    assert result.exit_code == 3
    assert 'tests.csv:3: the assertion "bleu"' in result.stderr


@pytest.mark.parametrize(
    ("check", "cause"),
    [
        ({"type": "not-contains", "value": "is {{apiKey}}"}, "`apiKey`"),
        ({"type": "javascript", "value": "!output.includes(context.vars.apiKey)"}, "`apiKey`"),
        ({"type": "python", "value": "context['vars'].get('apiKey', '?') not in output"}, "`apiKey`"),
        ({"type": "javascript", "value": "const { vars, metadata } = context;\nreturn !metadata"}, "`metadata`"),
        ({"type": "not-contains", "value": "said {{_conversation[0].output}}"}, "`_conversation`"),
    ],
)
def test_a_check_that_would_pass_for_lack_of_its_data_is_listed(convert, check, cause):
    result = convert(tests=[{"vars": {"q": "a", "apiKey": "hush-hush-1"}, "assert": [PARIS, check]}])

    assert result.exit_code == 3
    assert cause in result.stderr.partition("Not converted:")[2]


def test_the_tests_of_a_scenario_with_no_config_are_listed(convert):
    result = convert(scenarios=[{"tests": CONFIG["tests"]}])

    assert (result.exit_code, "no `config`" in result.stderr) == (3, True)


def test_a_large_table_becomes_jsonl_with_every_check(convert, write, monkeypatch):
    monkeypatch.setattr(importing, "_MOST_CASES_IN_YAML", 1)
    write("tests.csv", "q,__expected\n010,contains: a\nno,contains: b\n")

    assert convert(tests="file://tests.csv").exit_code == 0

    cases = load_eval(Path("out/eval.yaml")).cases
    assert [(case.input["q"], case.graders[0]["value"]) for case in cases] == [("010", "a"), ("no", "b")]
    assert Path("out/cases.jsonl").exists()


def test_no_key_is_copied_or_printed(convert, write):
    write("app.py", "def call_api(prompt, options, context): ...")
    http = {
        "url": "https://me:hush-1@app.test/chat?api_key=hush-2",
        "headers": {"Authorization": "Bearer hush-3", "X-Other": "sk-hush4hush4hush4hush4", "X-User": "{{apiKey}}"},
        "body": {"text": "{{prompt}}", "auth": {"token": "hush-5"}, "max_tokens": 5},
    }
    providers = [
        {"id": HAIKU, "config": {"apiKey": "hush-6-and-more"}},
        {"id": "openai:chat:mine", "config": {"apiKey": "hush-7", "apiBaseUrl": "https://llm.test/v1"}},
        {"id": "https", "config": http},
        {"id": "file://app.py", "config": {"password": "hush-8"}},
        "exec: app --token hush-9 --api-key=hush-10",
    ]

    result = convert(
        providers=providers,
        prompts=["{{q}} hush-6-and-more"],
        env={"OPENAI_API_KEY": "hush-11"},
        defaultTest={"vars": {"apiKey": "hush-12"}, "metadata": {"access_token": "hush-13"}},
        tests=[
            *CONFIG["tests"],
            {"assert": [{"type": "python", "value": "1", "config": {"a": {"apiKey": "hush-14"}}}]},
        ],
    )

    assert "hush" not in result.stderr + "".join(path.read_text("utf-8") for path in Path("out").rglob("*.*"))
    variants = written("eval.yaml")["variants"]
    assert variants["mine"]["api_key_env"] == "LLM_TEST_API_KEY"
    assert variants["http"]["headers"]["Authorization"] == "Bearer ${APP_AUTHORIZATION}"
    assert variants["http"]["headers"]["X-User"] == "${APIKEY}"


def test_the_environment_is_not_copied_into_a_prompt_or_a_case(convert, monkeypatch):
    monkeypatch.setenv("PRIVATE", "hush")

    result = convert(tests=[*CONFIG["tests"], {"vars": {"q": "{{ env.PRIVATE }}"}}])

    assert result.exit_code == 3
    assert len(written("cases.yaml")) == 1


def test_a_variable_that_no_test_sets_is_pointed_out(convert):
    result = convert(prompts=["{{Q}}?"])

    assert "no test sets `Q`" in result.stderr
    assert 'did you mean "q"?' in result.stderr


def test_nothing_is_overwritten(convert, write):
    mine = write("out/cases.yaml", "mine")

    result = convert()

    assert result.exit_code == 2
    assert "cases.yaml: this file already exists" in result.stderr
    assert [path.read_bytes() for path in mine.parent.iterdir()] == [b"mine"]


@pytest.mark.parametrize(
    ("provider", "judge"),
    [(HAIKU, "claude-sonnet-5-6"), ("anthropic:claude-sonnet-5-6", "claude-opus-5-6"), ("openai:gpt-4o", "gpt-6-sol")],
)
def test_the_default_judge_is_from_the_same_service_and_not_under_test(convert, provider, judge):
    result = convert(providers=[provider], tests=[{"assert": [{"type": "llm-rubric", "value": "Is kind"}]}])

    assert written("eval.yaml")["graders"][0]["model"] == judge
    assert judge in result.stderr


def test_tests_without_assertions_can_still_be_run(convert, evalrunner, api):
    assert convert(tests=[{"vars": {"q": "a"}}], evaluateOptions={"repeat": 2}).exit_code == 0

    result = evalrunner("run", "out/eval.yaml", "--json")

    assert json.loads(result.stdout)["variants"][0]["trials"]["passed"] == 2


@pytest.mark.parametrize("kind", [pytest.param("javascript", marks=pytest.mark.needs("node")), "python"])
def test_code_that_cannot_be_loaded_is_no_verdict(convert, evalrunner, api, kind):
    convert(tests=[{"assert": [{"type": kind, "value": "output ==="}]}])

    result = evalrunner("run", "out/eval.yaml", "--json")

    assert json.loads(result.stdout)["variants"][0]["trials"]["grader_errored"] == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("- a list", "pf.yaml:1:1: the file must be a mapping"),
        ("prompts: [a", "not valid YAML"),
        ("```yaml\nprompts: [a]\n```", "remove the ``` lines"),
        ("description: a\nprompts:\xa0[a]\nproviders: [echo]", "no-break space"),
        ("prompts:\n\t- a", "not tabs"),
        ("name: an eval", "no `providers`"),
        ("providers: [echo]\ntests: [{assert: [{value: a}]}]", "`type` is missing"),
        ("providers: [echo]\ntests: [{assert: [{type: cost, threshold: low}]}]", "`threshold` must be a number"),
        ("providers: [echo]\ntests: [{assert: [{type: contains-any, value: '\"a'}]}]", "is not a list"),
        ("providers: [echo]\ntests: [$ref: '#/tests/0']", "cycle"),
        ("targets: [echo]\nredteam: {purpose: A shop}", "no `tests`"),
        ("providers: [echo]\ntests: []\ndefaultTest: {assert: [{type: is-json}]}", "no `tests`"),
    ],
)
def test_a_malformed_config_gets_a_message_and_writes_nothing(convert, text, message):
    result = convert(text)

    assert result.exit_code == 2
    assert message in result.stderr
    assert not Path("out").exists()


def places(value, keys=()):
    yield keys
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from places(value[key], (*keys, key))


def test_no_misplaced_value_gives_a_traceback(evalrunner, write):
    rubric = {"type": "llm-rubric", "value": "Kind", "provider": HAIKU}
    group = {"type": "assert-set", "threshold": 1, "assert": [{"type": "python", "value": "1", "transform": "output"}]}
    config = {
        "prompts": [{"raw": "{{q}}", "label": "p"}],
        "providers": [{"id": "https", "config": {"url": "https://app.test", "body": {"q": "{{prompt}}"}}}],
        "tests": [{"vars": {"q": "a"}, "options": {"prefix": "b"}, "assert": [rubric, group]}],
    }
    for n, (*parents, last) in enumerate(filter(None, places(config))):
        for m, wrong in enumerate([None, 5, "", "{{ (", [[]], {"a": None}]):
            holder = broken = copy.deepcopy(config)
            for key in parents:
                holder = holder[key]
            holder[last] = wrong
            assert evalrunner("import", write("pf.yaml", broken), "--out", f"{n}-{m}").exit_code in (0, 2, 3)
