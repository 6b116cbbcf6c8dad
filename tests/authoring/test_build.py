import json
import os
import re
import subprocess
from collections import Counter
from pathlib import Path

import pytest
import yaml

from evalrunner.cli import authoring
from evalrunner.climb.ledger import groups_of
from evalrunner.config import load_eval
from evalrunner.store import digest
from tests.fake_api import Answer, http_error, last_user_text, system_text
from tests.reading import lines

DATA = Path(__file__).parents[1] / "data"
BANKING, AIRLINE = DATA / "banking77/test.csv", DATA / "tau-bench/gpt-4o-airline-transcripts.jsonl"
TICKETS = """
    id,text,category,contact
    1,Charged twice on 4111 1111 1111 1111,billing,jo@example.com
    2,Refund me or call (415) 555-2671,billing,al@example.com
    3,Where is my parcel?,shipping,jo@example.com
    4,where is my parcel,shipping,
    5,The box came empty,shipping,
"""
HELP_DESK = """
    Requester,Shipping Address,DOB,Plan,Policy,Description,Category
    Dennis Boone,1777 Kramer Court,12/04/1978,gold,No cash refunds,dennis here: my lamp on Kramer Ct is broken,Green
    Ada Quill,9 Oak Lane,01/02/1990,gold,None,Charged twice like my father DENNIS BOONE (b. 4 Dec 1978),billing
    Tom Green,4 Hill Street,03/05/1985,gold,None,The box came empty,Green
    Al Bundy,5 Hill Street,04/05/1985,gold,None,Why this invoice?,billing
"""
HELP_DESK_COLUMNS = ["Requester", "Shipping Address", "DOB", "Plan", "Policy"]
CLAUDE = ("--about", "Routes tickets", "--app", "claude", "--model", "claude-haiku-5-5")
FROM_TICKETS = ("--tickets", "tickets.csv", "--retention", "30")


def helpful(body):
    """A model that does whatever job it is given."""
    match body.get("output_config", {}).get("format", {}).get("schema", {}).get("required"):
        case None:
            return "billing"
        case ["claims"]:
            return {"claims": ["Asks who the customer is"]}
        case ["cases"]:
            case = {"tag": "fees", "reason": "No case has a fee", "kind": "boundary", "facts": ["Sends it to billing"]}
            return {
                "cases": [
                    case | {"input": "Why this fee?", "expected": "billing"},
                    case | {"input": "Hi", "expected": "made up"},
                ]
            }
        case claims:
            return {claim: {"evidence": "It does.", "holds": True} for claim in claims}


@pytest.fixture
def tickets(write):
    write("tickets.csv", TICKETS)


@pytest.fixture
def model(api):
    api.reply = helpful
    return api


@pytest.fixture
def terminal(monkeypatch):
    monkeypatch.setattr(authoring, "on_terminal", lambda: True)


def summary():
    (path,) = Path("reports").glob("*/*/summary.json")
    return json.loads(path.read_bytes())


def everything_written():
    return "".join(
        path.read_text("utf-8") for top in ("e", "reports") for path in Path(top).rglob("*") if path.is_file()
    )


def test_banking77_reaches_a_baseline_with_no_key(evalrunner, write):
    write("app.py", "def route(input):\n    return 'card_arrival'\n")

    app = ("--about", "Finds the intent", "--app", "python", "--call", "app.py:route")
    result = evalrunner("build", "e", *app, "--production", BANKING, "--retention", "unlimited", "--sample", 154, "-y")

    assert result.exit_code == 0
    assert "95% interval" in result.stdout
    evaluation = load_eval(Path("e/eval.yaml"))
    per_label = Counter(case.expected for case in evaluation.cases)
    assert len(per_label) == 77
    assert max(per_label.values()) <= 3
    assert all(case.source == "production" and case.tags and case.reason for case in evaluation.cases)
    assert summary()["variants"][0]["score"] == pytest.approx(per_label["card_arrival"] / len(evaluation.cases))
    assert json.loads(evalrunner("check", "e/eval.yaml", "--json").stdout)["review"]["approved"] == 0


def test_recorded_transcripts_are_graded_by_their_tool_calls_with_no_key(evalrunner):
    result = evalrunner(
        "build", "e", "--about", "Airline", "--app", "recorded", "--production", AIRLINE, "--retention", 7, "-y"
    )

    assert "Proposed: tool_calls" in result.stderr
    assert summary()["variants"][0]["trials"] | {"graded": 5, "passed": 2} == summary()["variants"][0]["trials"]
    assert "@example.com" in AIRLINE.read_text("utf-8")
    assert "@example.com" not in everything_written()


@pytest.mark.parametrize("with_tools", [False, True])
def test_transcripts_become_histories_for_a_model_to_continue(evalrunner, model, write, with_tools):
    write(
        "tools.json", [{"type": "function", "function": {"name": "get_user_details", "parameters": {"type": "object"}}}]
    )
    tools = ("--tools", "tools.json") if with_tools else ()

    result = evalrunner("build", "e", *CLAUDE, *tools, "--production", AIRLINE, "--retention", 7, "-y")

    assert result.exit_code == 0
    evaluation = load_eval(Path("e/eval.yaml"))
    assert all(case.input[-1]["role"] == "user" and case.expected is None for case in evaluation.cases)
    assert ("tool_use" in json.dumps([case.input for case in evaluation.cases])) == with_tools
    assert evaluation.settings.graders[0]["rubric"][0]["claim"] == "Asks who the customer is"
    answers = [body for body in model.requests if body["model"] == "claude-haiku-5-5"]
    assert len(answers) == 5  # the baseline does not buy the handful again
    assert system_text(answers[0]).startswith("# Airline Agent Policy")


def test_personal_data_is_neither_written_nor_sent(evalrunner, model, tickets, write):
    write("docs/faq.md", "Fees are explained by boss@example.com")
    write("docs/.env", "DATABASE=never-sent")
    more = (
        "--case",
        "I am Jo Bloggs, bo@example.com",
        "billing",
        "--redact",
        "Jo Bloggs",
        "--keep",
        "contact",
        "--synthesise",
        2,
        "--docs",
        "docs",
    )

    assert evalrunner("build", "e", *CLAUDE, *FROM_TICKETS, *more, "--yes").exit_code == 0

    seen = everything_written() + json.dumps(model.requests)
    assert [text for text in ("@example.com", "4111 1111", "555-2671", "Bloggs", "never-sent") if text in seen] == []
    assert "Fees are explained by [EMAIL_" in seen
    cases = {case.id: case for case in load_eval(Path("e/eval.yaml")).cases}
    assert cases["1"].vars["contact"] == cases["3"].vars["contact"] != cases["2"].vars["contact"]
    assert "4" not in cases
    assert [case.source for case in cases.values()] == ["ticket"] * 4 + ["written", "synthetic"]
    assert "cases.jsonl" in Path("e/.gitignore").read_text("utf-8")


def test_synthetic_cases_that_share_a_seed_are_one_group_for_a_climb(evalrunner, model):
    seeds = {"Rob me not": "2", "Why this fee?": "Fees", "What is that charge?": "fees", "Hi": "", "Bye": "parting"}
    case = {"expected": "billing", "tag": "fees", "reason": "It is new", "kind": "ordinary", "facts": []}
    model.reply = lambda body: {"cases": [case | {"input": text, "seed": seed} for text, seed in seeds.items()]}
    real = ("--case", "Refund it", "billing", "--case", "Stop charging", "billing")

    assert evalrunner("build", "e", *CLAUDE, *real, "--synthesise", 5, "-y", "--until", "grader").exit_code == 0

    assert re.search(r'"Stop charging"[^}]*"number": "2"', model.requests[0]["messages"][0]["content"])
    groups = [{case.input for case in group} for group in groups_of(load_eval(Path("e/eval.yaml")).cases)]
    together = [group for group in groups if len(group) > 1]
    assert together == [{"Stop charging", "Rob me not"}, {"Why this fee?", "What is that charge?"}]


def as_ordered(body):
    """Writes each case that is ordered, with a fact that names its passage."""
    if not (found := re.search(r"<orders>\n(.*)\n</orders>", last_user_text(body), re.DOTALL)):
        return helpful(body)
    return {
        "cases": [
            {"kind": order["kind"], "passage": order["passage"], "tag": "rules", "reason": "It is hard"}
            | {"input": (text := digest([n, found[1]])), "expected": f"No: {text}"}
            | {"facts": [f"Cites rule {order['passage']}"]}
            for n, order in enumerate(json.loads(found[1]))
        ]
    }


@pytest.mark.parametrize("sentences", [5, 900])
def test_documents_alone_give_hard_cases_whose_facts_reach_only_the_judge(evalrunner, model, write, sentences):
    rule = "## Rule {0}\n\nMail boss@example.com. " + "Section {0} has a limit, and one exception. " * sentences
    write("policy.md", "\n\n".join(map(rule.format, range(6))))
    write("app.py", "def f(input, vars): return repr([input, vars])")
    model.reply = as_ordered
    options = ("build", "e", "--about", "Helps", "--app", "python", "--call", "app.py:f", "--docs", "policy.md", "-y")

    assert "--synthesise: this option is required" in evalrunner(*options).stderr
    assert evalrunner(*options, "--synthesise", 12).exit_code == 0

    cases = load_eval(Path("e/eval.yaml")).cases
    assert Counter(case.tags[1] for case in cases) == {"boundary": 4, "multi-issue": 3, "no-action": 2, "ordinary": 3}
    assert Counter(re.search(r"Rule \d", case.reason)[0] for case in cases) == {f"Rule {n}": 2 for n in range(6)}
    facts = [{case.rubric[0]["claim"] for case in group} for group in groups_of(cases)]
    assert sorted(facts, key=min) == [{fact} for fact in sorted({case.rubric[0]["claim"] for case in cases})]
    assert len(facts) == (6 if sentences == 5 else 12)
    sent = list(map(json.dumps, model.requests))
    assert max(map(len, sent)) < 200_000
    assert "@example.com" not in "".join(sent)
    judged = [body for body in sent if "Claims for this case" in body]
    assert all("Cites rule" in body and ("one exception" in body) == (sentences == 5) for body in judged)
    answers = [row["output"] for path in Path("reports").glob("*/*/transcripts.jsonl") for row in lines(path)]
    assert (len(judged) >= 12, len(answers) >= 12, "Cites" in "".join(answers)) == (True, True, False)


@pytest.mark.parametrize("redo", [(), ("--redo", "cases", *FROM_TICKETS)])
def test_a_build_that_goes_on_still_hides_what_it_was_told_to(evalrunner, model, tickets, write, redo):
    write("prompt.md", "Escalate to Jo Bloggs, or mail boss@example.com")
    hide = ("--redact", "Jo Bloggs")
    first = ("--system", "prompt.md", "--grader", "judge", "--until", "cases", "--keep", "contact")
    assert evalrunner("build", "e", *CLAUDE, *FROM_TICKETS, *hide, *first).exit_code == 0

    forgotten = evalrunner("build", "e", *redo, "-y", "--until", "grader")
    assert (forgotten.exit_code, "give the same --redact" in forgotten.stderr, model.requests) == (2, True, [])

    assert evalrunner("build", "e", *redo, *hide, "-y", "--grader", "judge", "--until", "grader").exit_code == 0
    assert "Escalate to [REDACTED_1], or mail [EMAIL_3]" in json.dumps(model.requests)  # the tickets have 1 and 2
    assert "Bloggs" not in everything_written()


def test_a_pattern_that_was_typed_covers_the_description_and_is_asked_for_again(evalrunner, tickets, terminal):
    options = ("--about", "Routes for Bloggs", *CLAUDE[2:], *FROM_TICKETS, "--drop", "contact")
    answers = ["", "", "", "", "Bloggs", "", "", "", "", "", ""]
    assert evalrunner("build", "e", *options, input="\n".join(answers)).exit_code == 130

    again = ["Bloggs wants a refund", "billing", "", "Blogs", "Bloggs", "", "", ""]
    result = evalrunner("build", "e", "--until", "cases", input="\n".join(again))

    assert (result.exit_code, "not one of them" in result.stderr) == (0, True)
    assert "] wants a refund" in everything_written()
    assert "Bloggs" not in everything_written()


def test_a_build_that_goes_on_keeps_its_region_and_its_own_helper(evalrunner, model, tickets):
    url = model.environment["OPENAI_BASE_URL"]
    own = ("--region", "DE", "--helper", "mine", "--helper-url", url)
    evalrunner("build", "e", *CLAUDE, *FROM_TICKETS, *own, "-y", "--until", "grader")

    evalrunner("build", "e", "--redo", "grader", "--claim", "Names 0151 23456789", "-y", "--until", "grader")

    (judge,) = yaml.safe_load(Path("e/eval.yaml").read_bytes())["graders"]
    assert (judge["model"], judge["base_url"], judge["rubric"]) == ("mine", url, ["Names [PHONE_2]"])


def test_a_helper_with_no_known_price_is_given_one_for_its_budget(evalrunner, model):
    model.reply = {"claims": ["Is polite"]}
    own = ("--helper", "mine", "--helper-url", model.environment["OPENAI_BASE_URL"], "--budget", 1)
    own += ("--helper-key-env", "OPENAI_API_KEY")
    unpriced = evalrunner("build", "e", *CLAUDE, "--case", "Hi", "", *own, "-y", "--until", "grader")
    assert (unpriced.exit_code, "add --price mine" in unpriced.stderr, model.requests) == (2, True, [])

    priced = evalrunner("build", "e", "--price", "mine", 3, 12, "-y", "--until", "grader")
    assert priced.exit_code == 0, priced.stderr
    assert evalrunner("build", "e", "--redo", "grader", "-y", "--until", "grader").exit_code == 0

    assert yaml.safe_load(Path("e/eval.yaml").read_bytes())["prices"] == {"mine": {"input": 3, "output": 12}}


def test_columns_that_nothing_uses_are_left_out_and_their_people_are_redacted_everywhere(evalrunner, model, write):
    write("tickets.csv", HELP_DESK)
    write("faq.md", "Ask Ada Quill about refunds")
    about = ("--about", "Routes tickets such as those of Dennis Boone", *CLAUDE[2:])

    result = evalrunner("build", "e", *about, *FROM_TICKETS, "--synthesise", 1, "--docs", "faq.md", "-y")

    assert result.exit_code == 0
    assert "--keep COLUMN): Requester, Shipping Address, DOB, Plan, Policy" in result.stderr
    seen = (everything_written() + json.dumps(model.requests)).lower()
    assert re.findall(r"dennis|boone|quill|kramer|gold|\b1978\b", seen) == []  # a latency may hold those digits
    assert [case.expected for case in load_eval(Path("e/eval.yaml")).cases[:4]] == ["Green", "billing"] * 2


@pytest.mark.needs("git")
def test_a_later_command_knows_the_people_of_files_that_are_gone(evalrunner, model, write, write_eval, monkeypatch):
    def promote(**case):
        write("log.jsonl", [{"output": "no", "expected": "billing"} | case])
        write_eval([{"file": "log.jsonl"}], "log.yaml", app={"type": "recorded"})
        evalrunner("run", "log.yaml", "--out", out := f"logs/{digest(case)}")
        assert evalrunner("cases", "promote", out, "--to", "e/eval.yaml").exit_code == 0

    subprocess.run(["git", "init", "-q"], check=True)
    write("tickets.csv", HELP_DESK)
    evalrunner("build", "e", *CLAUDE, "--tickets", "tickets.csv", "--retention", "unlimited", "-y", "--until", "grader")
    Path("tickets.csv").unlink()

    promote(input="Bundy asks for quill, ada at the green door", customer="Zoë Vance")
    promote(input="Is Zoe Vance at 9 Oak Ln?")
    typed = ("--case", "Vance and Dennis Boone share 4 December 1978, says Dennis", "billing")
    assert evalrunner("build", "e", "--add", *typed, "-y", "--until", "grader").exit_code == 0

    inputs = [re.sub(r"_\d+", "", case.input) for case in load_eval(Path("e/eval.yaml")).cases[4:]]
    assert inputs == [
        "[NAME] and [NAME] share [BIRTH_DATE], says [NAME]",
        "[NAME] asks for [NAME] at the green door",
        "Is [NAME] at [ADDRESS]?",
    ]
    assert (
        re.findall(
            r"dennis|boone|quill|kramer|vance", "".join(p.read_text("utf-8") for p in Path("e").glob("*.json*")).lower()
        )
        == []
    )
    seen = subprocess.check_output(["git", "ls-files", "-o", "--exclude-standard", "e"], text=True).split()
    assert ("e/.people.json" in seen, "e/eval.promoted.jsonl" in seen, "e/cases.jsonl" in seen) == (False, True, True)
    monkeypatch.setenv("XDG_CONFIG_HOME", other_home := os.path.abspath("other"))
    monkeypatch.setenv("HOME", other_home)  # whoever gets a copy of the folder cannot test a guess
    promote(input="A guess: Dennis Boone")
    assert "A guess: Dennis Boone" in Path("e/eval.promoted.jsonl").read_text("utf-8")


@pytest.mark.needs("git")
@pytest.mark.parametrize("again", [("--redo", "cases"), ("--add",)])
def test_what_is_hidden_later_leaves_the_files_that_were_written_before(evalrunner, model, write, again):
    subprocess.run(["git", "init", "-q"], check=True)
    Path("reports").mkdir()
    about = ("--about", "Routes Ada Quill's tickets for HF-1", *CLAUDE[2:], "--claim", "Names HF-2")
    assert evalrunner("build", "e", *about, "--case", "Where is HF-3?", "", "-y").exit_code == 0
    for name, edit in (("e/prompt.md", "Offer help@example.com\n"), ("e/eval.yaml", "gates: {min_score: 0.5}\n")):
        write(name, Path(name).read_text("utf-8") + edit)
    write("tickets.csv", HELP_DESK)
    write("e/eval.promoted.jsonl", [{"id": "p", "input": [{"role": "user", "content": "Ada Quill lost HF-4"}]}])
    runs = list(Path("reports/e").iterdir())
    model.requests.clear()

    more = ("--tickets", "tickets.csv", "--retention", "unlimited", "--redact", r"HF-\d")
    result = evalrunner("build", "e", *again, *more, "-y")

    assert result.exit_code == 0, result.stderr
    seen = subprocess.check_output(["git", "ls-files", "-o", "--exclude-standard", "e", "reports"], text=True).split()
    assert [name for name in seen if re.search(rb"HF-\d|Quill", Path(name).read_bytes())] == []
    assert not re.search("HF-|Quill", json.dumps(model.requests))
    assert "help@example.com" in Path("e/prompt.md").read_text("utf-8")
    assert [str(run) in result.stderr and (run / "results.jsonl").exists() for run in runs] == [True, True]


@pytest.mark.parametrize(
    ("options", "code", "kept"),
    [
        (("--app", "python", "--call", "app.py:f"), "def f(input): ...", []),
        (("--app", "python", "--call", "app.py:f"), "def f(input, vars): return vars.get('Plan')", ["Plan"]),
        (("--app", "python", "--call", "app:f"), "def f(input, vars): return vars['Plan']", ["Plan"]),
        (("--app", "python", "--call", "app.py:f"), "def f(input, vars): return g(vars)", HELP_DESK_COLUMNS),
        (("--app", "python", "--call", "app.py:f"), "from shop import f", HELP_DESK_COLUMNS),
        (
            ("--app", "claude", "--system", "app.py"),
            "{{ Plan }} at {{ vars['Shipping Address'] }}",
            ["Shipping Address", "Plan"],
        ),
        (("--app", "http", "--call", "http://127.0.0.1:0", "--body", '{"p": "{{ Plan }}"}'), "", ["Plan"]),
        (
            ("--app", "command", "--call", "cat", "--keep", "dob", "--claim", "Follows the policy"),
            "",
            ["DOB", "Policy"],
        ),
    ],
)
def test_a_column_stays_if_the_app_or_the_user_wants_it(evalrunner, write, options, code, kept):
    write("tickets.csv", HELP_DESK)
    write("app.py", code)

    assert evalrunner("build", "e", "--about", "Routes", *options, *FROM_TICKETS, "--until", "cases").exit_code == 0

    first = json.loads(Path("e/cases.jsonl").read_text("utf-8").splitlines()[0])
    assert list(first.get("vars", {})) == kept
    assert not re.search(r"Boone|Kramer|\b1978\b", everything_written())


def test_the_judge_is_shown_all_that_its_claims_were_drafted_from(evalrunner, model, write):
    write("tickets.csv", HELP_DESK)
    write("system.md", "Refunds take nine days.")
    write("faq.md", "Lamps are never replaced.")
    more = ("--system", "system.md", "--keep", "Policy", "--case", "A typed case has no columns", "")
    assert evalrunner("build", "e", *CLAUDE, *FROM_TICKETS, *more, "--until", "cases").exit_code == 0

    assert evalrunner("build", "e", "--docs", "faq.md", "-y").exit_code == 0

    drafting, *judging = (json.dumps(body) for body in model.requests if body["model"] == "claude-opus-5-6")
    for body in drafting, next(body for body in judging if "my lamp" in body):
        assert all(text in body for text in ("Routes tickets", "nine days", "never replaced", "No cash refunds"))
    assert summary()["variants"][0]["trials"]["graded"] == 5
    version = load_eval(Path("e/eval.yaml")).version
    write("system.md", "Anything goes.")  # as a climb would, which must not change the standard
    assert load_eval(Path("e/eval.yaml")).version == version
    evalrunner("build", "e", "--redo", "grader", "--until", "grader", "-y")
    assert "never replaced" in Path("e/judge-context.md").read_text("utf-8")


def test_promoting_hides_all_that_the_build_was_told_to_hide(evalrunner, write, write_eval, run):
    write("tickets.csv", TICKETS)
    write("app.py", "def f(input, vars): return str(vars)")
    app = ("--about", "Routes", "--app", "python", "--call", "app.py:f")
    privacy = ("--redact", r"K-\d+", "--region", "DE", "--drop", "contact")
    assert evalrunner("build", "e", *app, *FROM_TICKETS, *privacy, "--until", "grader", "-y").exit_code == 0
    logged = {"input": "K-7731 here, try 030 901820", "expected": "billing", "output": "no", "contact": "the baker"}
    write("logs.jsonl", [logged])
    write_eval([{"file": "logs.jsonl"}], app={"type": "recorded"})
    run()

    refused = evalrunner("cases", "promote", "out", "--to", "e/eval.yaml")
    evalrunner("cases", "promote", "out", "--to", "e/eval.yaml", "--redact", r"K-\d+")

    assert refused.exit_code == 2 and "give each --redact of the build again" in refused.stderr
    [case] = lines("e/eval.promoted.jsonl")
    assert (case["input"], case.get("vars")) == ("[REDACTED_1] here, try [PHONE_2]", None)
    write("build.yaml", "steps: [the project's own file]")
    assert evalrunner("cases", "promote", "out", "--to", "eval.yaml").exit_code == 0


def test_promoting_leaves_out_unused_columns_and_redacts_their_people(evalrunner, write, write_eval, run):
    write("logs.csv", HELP_DESK.replace("Description,Category", "input,expected"))
    write_eval([{"file": "logs.csv"}], app={"type": "recorded", "column": "Policy"})
    write_eval(
        {"a": "Green"},
        file="e/eval.yaml",
        app={"type": "claude", "system": "{{ Plan | default('') }}"},
        graders=[{"type": "label", "labels": ["Green", "billing"]}],
    )
    run()

    result = evalrunner("cases", "promote", "out", "--to", "e/eval.yaml", "--keep", "DOB")

    assert "--keep COLUMN): Requester, Shipping Address\n" in result.stderr
    cases = load_eval(Path("e/eval.yaml")).cases[1:]
    assert [case.expected for case in cases] == ["Green", "billing"] * 2
    assert cases[0].vars == {"DOB": "[BIRTH_DATE_1]", "Plan": "gold"}
    assert not re.search(r"(?i)dennis|boone|quill|kramer|\b1978\b", everything_written())


def test_with_no_terminal_it_names_the_missing_option_and_pauses_for_approval(evalrunner, model, tickets):
    assert "--about" in evalrunner("build", "e").stderr
    unasked = evalrunner("build", "e", *CLAUDE, "--tickets", "tickets.csv")
    assert (unasked.exit_code, "--retention" in unasked.stderr, Path("e/cases.jsonl").exists()) == (2, True, False)

    waiting = evalrunner("build", "e", *CLAUDE, *FROM_TICKETS, "--repeats", 2)
    assert (waiting.exit_code, model.requests) == (3, [])
    assert "Where is my parcel?  ->  shipping" in waiting.stderr

    assert evalrunner("build", "e", "--yes").exit_code == 0
    assert summary()["variants"][0]["trials"]["graded"] == 8
    assert "is built" in evalrunner("build", "e", "--yes").stderr
    assert len(model.requests) == 8


def test_an_option_for_a_finished_step_is_refused_until_the_step_is_redone(evalrunner, tickets):
    evalrunner("build", "e", *CLAUDE, *FROM_TICKETS, "--keep", "contact", "--until", "cases")

    late = evalrunner("build", "e", *FROM_TICKETS, "--drop", "contact", "--until", "cases")
    assert (late.exit_code, "--redo cases" in late.stderr) == (2, True)

    assert (
        evalrunner("build", "e", *FROM_TICKETS, "--drop", "contact", "--until", "cases", "--redo", "cases").exit_code
        == 0
    )
    assert evalrunner("build", "e", *FROM_TICKETS, "--until", "cases", "--redo", "cases").exit_code == 0
    assert "contact" not in Path("e/cases.jsonl").read_text("utf-8")


def test_no_case_and_no_edit_is_lost_when_more_cases_come_after_the_log_is_gone(evalrunner, model, write):
    rows = [{"text": f"{digest(n)} from HF-{n}", "label": "ab"[n % 2], "team": "x"} for n in range(30)]
    write("log.jsonl", rows)
    write("mine.jsonl", [{"input": "Mine", "expected": "a", "source": "synthetic", "reason": "Hard"}])

    def build(*options):
        result = evalrunner("build", "e", *options, "-y", "--until", "grader")
        assert result.exit_code == 0, result.stderr
        return result.stderr, Counter(case["source"] for case in lines(Path("e/cases.jsonl")))

    said, _ = build(*CLAUDE, "--production", "log.jsonl", "--retention", 30, "--keep", "team")
    assert (said.count("  ->  "), "no-action" in said) == (10, False)
    Path("log.jsonl").unlink()
    hide, config = ("--redact", r"HF-\d+"), Path("e/eval.yaml")
    gate = "gates: {min_score: 0.5}\n"
    write(config, config.read_text("utf-8") + gate)

    said, sources = build("--written", "mine.jsonl", *hide, "--redo", "cases")
    assert (sources, "Columns left out" in said) == ({"production": 30, "synthetic": 1}, False)
    assert ("HF-" in everything_written(), "vars" in lines(Path("e/cases.jsonl"))[-1]) == (False, False)
    assert (gate in Path("e/eval.yaml.1.bak").read_text("utf-8"), "deleted by" in config.read_text("utf-8")) == (1, 1)

    write("mine.jsonl", [{"input": "Corrected", "expected": "b"}])
    assert build("--written", "mine.jsonl", *hide, "--redo", "cases")[1] == {"production": 30, "written": 1}

    write(config, config.read_text("utf-8") + gate)
    assert "--add" in evalrunner("build", "e", "--case", "More", "billing", *hide).stderr
    _, sources = build("--add", "--case", "More", "billing", "--synthesise", 1, *hide)
    assert sources == {"production": 30, "written": 2, "synthetic": 1}
    assert (load_eval(config).settings.gates.min_score, "billing" in config.read_text("utf-8")) == (0.5, True)
    assert build("--add", "--written", "mine.jsonl", *hide)[1] == sources


def test_all_calls_of_a_synthesis_share_one_budget(evalrunner, model):
    model.reply = lambda body: Answer(json.dumps(helpful(body)), usage={"output_tokens": 10_000})
    own = ("--helper", "claude-haiku-5-5", "--helper-max-tokens", 10_000, "--price", "claude-haiku-5-5", 0, 100)

    result = evalrunner("build", "e", *CLAUDE, "--case", "Hi", "", *own, "--synthesise", 50, "--budget", 2.5, "-y")

    assert (result.exit_code != 0, "budget" in result.stderr, len(model.requests)) == (True, True, 2)


def test_a_baseline_cut_short_goes_on_without_buying_anything_twice(evalrunner, model):
    cases = [word for n in range(8) for word in ("--case", f"question{n}", "billing")]
    model.reply = lambda body: "billing" if len(model.requests) <= 5 else http_error(400)
    assert evalrunner("build", "e", *CLAUDE, *cases, "-y").exit_code == 3

    model.reply = helpful
    assert evalrunner("build", "e", "-y").exit_code == 0

    assert len(model.requests) == 5 + 3 + 3
    assert summary()["variants"][0]["score"] == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--tickets", "tickets.csv", "--retention", "0"), "may not be kept"),
        (("--tickets", "tickets.csv", "--retention", "soon"), "is not a number"),
        ((*FROM_TICKETS, "--input", "txet"), 'did you mean "text"'),
        ((*FROM_TICKETS, "--redact", "("), "not a regular expression"),
        ((*FROM_TICKETS, "--call", "app.py:f"), "does not use this option"),
        ((), "no cases to build from"),
    ],
)
def test_a_mistake_is_named_and_writes_no_case(evalrunner, tickets, options, message):
    result = evalrunner("build", "e", *CLAUDE, *options, "-y")

    assert (result.exit_code, Path("e/cases.jsonl").exists()) == (2, False)
    assert message in result.stderr


@pytest.mark.parametrize("app", ["openai", "http"])
def test_a_served_app_is_called_with_a_key_that_is_never_written(evalrunner, model, app):
    key, url = model.environment["OPENAI_API_KEY"], model.environment["OPENAI_BASE_URL"]
    body = '{"model": "m", "messages": [{"role": "user", "content": "{{ input }}"}]}'
    how = {
        "openai": ("--call", url, "--model", "m"),
        "http": ("--call", f"{url}/chat/completions", "--body", body, "--answer-path", "choices.0.message.content"),
    }
    options = ("build", "e", "--about", "Routes", "--app", app, *how[app], "--case", "Refund me", "billing", "-y")

    assert evalrunner(*options, "--key-env", key).exit_code == 2
    assert evalrunner(*options, "--key-env", "OPENAI_API_KEY").exit_code == 0

    assert summary()["variants"][0]["score"] == 1
    assert key not in everything_written()


def test_the_answer_of_an_app_that_returns_an_object_can_be_named(evalrunner, write):
    write("rag.py", "def ask(input): return {'text': 'No idea', 'sources': ['30 days']}")
    options = ("--about", "Helps", "--app", "python", "--call", "rag.py:ask", "--case", "How long?", "30 days", "-y")

    assert 'answer:   {"text": "No idea"' in evalrunner("build", "unnamed", *options).output
    assert evalrunner("build", "e", *options, "--answer-path", "text").exit_code == 0
    assert summary()["variants"][0]["score"] == 0


def test_build_leaves_another_eval_alone(evalrunner, write, tickets):
    write("e/eval.yaml", "mine")

    assert evalrunner("build", "e", *CLAUDE, *FROM_TICKETS, "--redo", "app", "-y").exit_code == 2
    assert everything_written() == "mine"


@pytest.mark.parametrize(
    ("answers", "grader"),
    [
        (("12", "3.5"), "number"),
        (('{"a": 1}', '{"a": 2}'), "json"),
        (("Paris", "New York"), "contains"),
        (("Paris", ""), "judge"),
        (("It depends on how the seller shipped it.", "No"), "judge"),
    ],
)
def test_the_cheapest_grader_that_fits_is_proposed(evalrunner, answers, grader):
    cases = ("--case", "first", answers[0], "--case", "second", answers[1], "--synthesise", 3)

    result = evalrunner("build", "e", *CLAUDE, *cases, "-y", "--until", "grader")

    assert f"Proposed: {grader}," in result.stderr
    assert "No cases are synthesised, since ANTHROPIC_API_KEY is not set" in result.stderr
    assert ("give each with --claim" in result.stderr) == (grader == "judge")


def test_on_a_terminal_it_asks_stops_goes_on_and_records_the_approval(evalrunner, model, tickets, terminal):
    app = ["Routes tickets", "clod", "claude", "claude-haiku-5-5", "", ""]
    files = ["", "tickets.csv", "", "", "unlimited", "", "", "", "", "contact", ""]
    typed = ["Stop billing me", "billing", "", "", "Nice weather", "none", "", "Small talk", ""]
    cut_off = evalrunner("build", "e", input="\n".join([*app, *files, *typed, "0", ""]))
    assert cut_off.exit_code == 130

    rest = ["1", "", "y", "y", "exact", "y", "n", "y", ""]  # drop one, and change the grader after the handful
    assert evalrunner("build", "e", input="\n".join(rest)).exit_code == 0

    assert yaml.safe_load(Path("e/eval.yaml").read_bytes())["graders"] == [{"type": "exact"}]
    checked = json.loads(evalrunner("check", "e/eval.yaml", "--json").stdout)
    assert (checked["cases"], checked["review"]["unreviewed"], checked["tags"]["no-action"]) == (5, 0, 1)
    assert len(model.requests) == 5
