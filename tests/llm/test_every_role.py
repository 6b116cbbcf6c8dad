"""Every error and stop reason of the API, met by the app, the judge, the simulated user and the proposer."""

import json
import re
from collections import Counter
from dataclasses import dataclass, replace

import pytest

from tests.fake_api import KEY, OPENAI_KEY, Answer, cut, drop, error_event, http_error, last_user_text, system_text
from tests.reading import everything_in, results

MODEL = "claude-opus-5-6"  # of the role under test; any other role is played by Haiku, which never fails
USED, ERROR, TRUNCATED = "used", "error", "truncated"
OUTSIDE = {"path": "other.md", "old": "", "new": "ROUND"}  # its rejection shows that it was read, and costs no trials
GOOD_TEXT = {
    "app": "ok",
    "judge": json.dumps({"claim_1": {"evidence": "ok", "holds": True}}),
    "user": "[END]",
    "proposer": json.dumps({"root_cause": "", "change": "", "edits": [OUTSIDE]}),
}
SEARCH = {"type": "server_tool_use", "name": "web_search", "input": {}}  # a turn pauses at one of these
PASSING = {
    **{str(status): http_error(status, retry_after=None) for status in (408, 409, 500, 503, 504, 529)},
    "overloaded event": error_event(529),
    "api_error event": error_event(500),
    "rate_limit_error event": error_event(429),
    "stream just ends": cut(),
    "stream breaks": cut(reset=True),
    "stream is empty": Answer(fault="empty"),
}
RATE_LIMITS = {code or "429": http_error(429, code=code) for code in (None, "ramp_limit_exceeded")}
RATE_LIMITS["schema limit"] = http_error(429, code="schema_compilation_rate_limit_exceeded")
FINAL = {str(status): http_error(status) for status in (400, 413, 422)} | {"400 event": error_event(400)}
FATAL = {
    **{str(status): http_error(status) for status in (401, 402, 403, 404)},
    "tier cap": http_error(429, code="enforced_spend_limit_reached", retry_after=None),
    "contract cap": http_error(429, code="contract_spend_limit_reached", retry_after=None),
    "own cap": http_error(400, "You have reached your specified API usage limits"),
    "no credit": http_error(400, "Your credit balance is too low to access the API"),
    "on hold": http_error(400, code="organization_on_hold"),
    "billing event": error_event(402),
}
# By stop reason: the outcome and the number of calls for the app, and for the roles that need a whole reply.
STOPS = {
    "end_turn": ((USED, 1), (USED, 1)),
    "stop_sequence": ((USED, 1), (USED, 1)),
    "tool_use": ((USED, 1), None),  # with no call in it. Chat completions read that as the end of the turn
    "pause_turn": ((USED, 2), (ERROR, 3)),
    "max_tokens": ((TRUNCATED, 1), (ERROR, 3)),
    "model_context_window_exceeded": ((TRUNCATED, 1), (ERROR, 3)),
    "refusal": (("refused", 1), (ERROR, 3)),
    "schema_enforcement_failed": ((ERROR, 3), (ERROR, 3)),
    "not yet invented": ((ERROR, 1), (ERROR, 1)),
}


@dataclass
class Role:
    """Runs the command line with one case, or one round, for each script of answers. A script's last one repeats."""

    name: str
    provider: str
    api: object
    write: object
    write_eval: object
    evalrunner: object

    @property
    def good(self):
        return Answer(GOOD_TEXT[self.name])

    def meet(self, scripts):
        self.calls, self.scripts, self.rounds = Counter(), scripts, {}
        self.api.reply = self._reply
        return self._climb() if self.name == "proposer" else self._run()

    def _reply(self, body):
        if body["model"] != MODEL:
            return "ok"
        if "sort every failing case" in system_text(body):
            return {"cases": []}
        name = self._script_for(body)
        self.calls[name] += 1
        answer = self.scripts[name][: self.calls[name]][-1]
        if isinstance(answer, Answer):  # a climb ends if its patches repeat
            numbered = json.dumps(answer.blocks).replace("ROUND", str(len(self.rounds)))
            return replace(answer, content=json.loads(numbered))
        return answer

    def _script_for(self, body):
        if self.name != "proposer":
            return re.search(r"\[\[(.+?)]]", json.dumps(body))[1]
        return list(self.scripts)[self.rounds.setdefault(last_user_text(body), len(self.rounds))]

    def _run(self):
        asked = {"provider": self.provider, "model": MODEL}
        settings = {
            "app": {"app": {"type": self.provider, "max_turns": 2}, "models": [MODEL]},
            "judge": {"graders": [{"type": "judge", "rubric": ["It is fine"]} | asked], "grade_twice": 0},
            "user": {"user": {"goal": "Leave"} | asked},
        }[self.name]
        cases = [{"id": name, "input": f"[[{name}]]", "expected": "ok"} for name in self.scripts]
        self.write_eval(cases, limits={"retries": 1}, **settings)
        return self.evalrunner("run", "eval.yaml", "--out", "out")

    def _climb(self):
        self.write("prompt.md", "Answer.")
        cases = dict.fromkeys(["lamp", "sofa", "clock", "desk", "vase", "radio", "tent", "drum", "kite", "oven"], "no")
        self.write_eval(cases, app={"type": "claude", "system": {"file": "prompt.md"}}, limits={"retries": 1})
        proposer = {"type": self.provider, "model": MODEL}
        climb = {"eval": "eval.yaml", "targets": [{"file": "prompt.md"}], "proposer": proposer}
        self.write("hillclimb.yaml", climb | {"rounds": len(self.scripts)})
        return self.evalrunner("hillclimb", "hillclimb.yaml", "--out", "out", "--json")

    def outcomes(self, result):
        if self.name == "proposer":
            rounds = json.loads(result.stdout)["rounds"]
            assert all("other.md" in entry["reason"] for entry in rounds)
            failures = Counter(re.findall(r"round (\d+): no usable proposal", result.stderr))
            found = [{0: USED, 1: ERROR}[failures[str(entry["round"])]] for entry in rounds]
            return dict(zip(self.scripts, found, strict=True))
        failed = "grader_errored" if self.name == "judge" else "errored"
        outcomes = {"graded": USED, failed: ERROR, "truncated": TRUNCATED}
        return {
            name: "refused" if row["stop_reason"] == "refusal" and row["score"] == 0 else outcomes[row["status"]]
            for name, row in results().items()
        }


@pytest.fixture(params=GOOD_TEXT)
def role(request, api, write, write_eval, evalrunner):
    return Role(request.param, "claude", api, write, write_eval, evalrunner)


def expectations(role):
    """Each script's name, its answers, and the outcome and number of calls that must follow."""
    good = role.good
    for name, failure in PASSING.items():
        if isinstance(failure, Answer):  # what arrives of it reads as a whole, good reply
            failure = replace(failure, content=good.content)
        yield f"{name} once", [failure, good], (USED, 2)
        yield f"{name} always", [failure], (ERROR, 2)
    for name, failure in RATE_LIMITS.items():
        yield name, [failure, failure, good], (USED, 3)
    for name, failure in FINAL.items():
        yield name, [failure, good], (ERROR, 1)
    yield "no reply", [drop(), good], (USED, 2)
    yield "breaks after its end", [replace(good, fault="late reset")], (USED, 1)
    yield "schema fails once", [replace(good, stop_reason="schema_enforcement_failed"), good], (USED, 2)
    for reason, expected in STOPS.items():
        if outcome := expected[role.name != "app"]:
            content = [*good.blocks, SEARCH] if reason == "pause_turn" else good.blocks
            yield reason, [Answer(content, reason)], outcome


def with_a_second_try(table, good):
    """A proposer that has failed is asked again in the same round, and then it answers well."""
    for name, answers, (outcome, calls) in table:
        if outcome == ERROR:
            answers, calls = [*(answers + answers[-1:] * calls)[:calls], good], calls + 1
        yield name, answers, (outcome, calls)


def test_a_failure_is_retried_or_recorded_and_never_scored(role, provider):
    role.provider, table = provider, list(expectations(role))
    if role.name == "proposer":
        table = list(with_a_second_try(table, role.good))

    result = role.meet({name: answers for name, answers, _ in table})

    found = {name: (outcome, role.calls[name]) for name, outcome in role.outcomes(result).items()}
    assert found == {name: expected for name, _, expected in table}
    assert result.exit_code == (0 if role.name == "proposer" else 3)


def test_what_stops_the_run_is_said_once_and_not_retried_and_the_run_resumes(role):
    for name, failure in FATAL.items():
        result = role.meet({"only": [failure]})

        assert (result.exit_code, role.calls["only"]) == (3, 1), name
        assert result.stderr.count("fix: ") == 1, result.stderr

    result = role.meet({"only": [role.good]})

    assert (result.exit_code, role.outcomes(result)) == (0, {"only": USED})


def test_a_key_that_an_error_repeats_reaches_no_file_or_message(role, provider):
    role.provider, key = provider, KEY if provider == "claude" else OPENAI_KEY

    result = role.meet({"first": [http_error(400, f"bad {key}")], "last": [http_error(401, f"bad {key}")]})

    assert "bad [hidden" in result.stderr
    assert key not in result.output + everything_in()
