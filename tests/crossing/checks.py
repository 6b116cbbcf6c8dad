"""Runs one combination through the command line. A fault is an AssertionError."""

import json
import os
import signal
import subprocess
from collections import Counter
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from unittest.mock import patch

from click.testing import CliRunner
from pytest import approx

from evalrunner.cli import cli
from evalrunner.llm import batches
from tests.crossing.projects import case_ids, eval_names, write_project
from tests.crossing.server import Server
from tests.reading import last_lines, lines, summary

REPORTS = Path("reports")
AMPLE_USD = 100
COSTS = {"app": "cost_usd", "user": "user_cost_usd", "judge": "judge_cost_usd"}


def evalrunner(*args, exits=(0,)):
    result = CliRunner().invoke(cli, list(map(str, args)), catch_exceptions=False)
    assert result.exit_code in exits, f"{' '.join(map(str, args))} exited with {result.exit_code}: {result.stderr}"
    return result


def _calls():
    """The whole lines of every run's calls.jsonl."""
    texts = [line for path in REPORTS.rglob("calls.jsonl") for line in path.read_bytes().split(b"\n")[:-1]]
    return list(map(json.loads, texts))


def _is_estimate(call):
    """A call that was abandoned in flight is booked at an estimate. This server bills nothing for it."""
    error = call.get("error") or ""
    return error == "cut short: interrupted" or (call.get("relayed") and error and "the budget limited" not in error)


def _booked():
    return [call["cost_usd"] for call in _calls() if call["cost_usd"] and not _is_estimate(call)]


def _outcome(run):
    """All that must be the same however a run came about."""
    answers, found = last_lines(run / "transcripts.jsonl"), {}
    for key, row in last_lines(run / "results.jsonl").items():
        found[key] = [row["status"], row["score"], row["passed"], row["model"], answers[key]["output"]]
        found[key] += [[message["role"] for message in answers[key]["messages"]]]
        for grades in row["grades"], row.get("second_grades", []):
            found[key] += [[{name: value for name, value in each.items() if name != "cost_usd"} for each in grades]]
    for variant in summary(run)["variants"]:
        found[variant["id"]] = [variant[name] for name in ("score", "ci", "metrics")]
    return found


def _check_costs(run):
    """Each trial shows what its calls cost. A reused answer keeps the cost that it had."""
    booked = Counter()
    for call in lines(run / "calls.jsonl"):
        key = call["variant"], call["case_id"], call["repeat"]
        booked[key, call["role"]] += call.get("replayed_usd") or call["cost_usd"] or 0
    for key, row in last_lines(run / "results.jsonl").items():
        for role in ["judge"] if row.get("reused") else COSTS:
            shown = row.get(COSTS[role]) or 0
            assert shown == approx(booked[key, role]), f"{key} shows ${shown} for its {role}, not ${booked[key, role]}"


def _of(questions, *roles):
    return Counter({question: times for question, times in questions.items() if question.role in roles})


def _described(questions):
    return [(question.role, question.model, question.texts[-1][-80:]) for question in questions.elements()]


@dataclass
class Purchase:
    questions: Counter
    usd: float


class Crossing:
    def __init__(self, combination, server, cluster):
        self.combination, self.server, self.cluster = combination, server, cluster
        self.random = Random(str(combination))
        self._enough = None if combination.budget == "none" else AMPLE_USD
        self.evals = [f"{name}.yaml" for name in eval_names(combination)]

    def check(self):
        combination = self.combination
        at_ref = self._commit_an_older_app() if combination.against else Counter()
        write_project(combination)
        plain = self._plain_run("plain")
        needed = plain.questions - at_ref
        options = ["--ray", self.cluster] if combination.ray else []
        options += ["--against", "HEAD"] if combination.against else []
        if combination.reuse != "none":
            earlier = self._plain_run("earlier", *(f"--case={id}" for id in case_ids(combination)[1::2]))
            needed -= _of(earlier.questions, *self._reused_roles())
            options += ["--reuse", REPORTS / "earlier"]
        usd_a_call = plain.usd / max(1, plain.questions.total())
        self._see_through(["run", *self.evals, *options], REPORTS / "crossed", needed + at_ref, usd_a_call)
        for run, expected in zip(self._runs("crossed"), self._runs("plain"), strict=True):
            self._compare(run, expected)
        if combination.against and combination.budget != "raised" and not combination.resume:
            again = self._plain_run("again", "--against", "HEAD", *self._under(self._enough, ["run"])[1:]).questions
            changed = plain.questions - at_ref
            assert again == changed, f"with the ref's run kept, it paid for {_described(again)}"
        if combination.regrade:
            source, expected = self._runs("crossed")[0], self._runs("plain")[0]
            judged = _of(plain.questions, "judge").items()
            needed = Counter({question: times for question, times in judged if "of first" in repr(question)})
            self._see_through(["regrade", source], REPORTS / "regraded", needed, usd_a_call)
            self._compare(REPORTS / "regraded", expected)

    def _runs(self, name):
        names = eval_names(self.combination) if self.combination.suite else [""]
        return [REPORTS / name / each for each in names]

    def _reused_roles(self):
        """Code with no `watch` runs again, and its calls are replayed. A service is always asked again."""
        return () if self.combination.app == "http" else ("app", "user")

    def _commit_an_older_app(self):
        """Returns the calls that the ref's side needs."""
        write_project(self.combination, first_case="q0, as it was,")
        author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        for command in ["init", "-q"], ["add", "."], [*author, "commit", "-qm", "Start"]:
            subprocess.run(["git", *command], check=True)
        return Counter() if self.combination.app == "http" else self._plain_run("older").questions

    def _plain_run(self, name, *options):
        questions, usd = self.server.answered.copy(), sum(self.server.charges)
        evalrunner("run", *self.evals, "--out", REPORTS / name, *options)
        return Purchase(self.server.answered - questions, sum(self.server.charges) - usd)

    def _see_through(self, command, out, needed, usd_a_call):
        """Stops the command as the combination says, and resumes it until it is done. It must buy just `needed`."""
        combination, server = self.combination, self.server
        command = [*command, "--out", out, *(["--batch"] if combination.batch else [])]
        questions, usd = server.answered.copy(), sum(server.charges)
        stops = ["budget"] * (combination.budget == "raised") + ["Ctrl-C"] * combination.resume
        # A stop can leave the ref with no second opinions. Today's are checked with its results.
        surely = needed - _of(needed - Counter(set(needed)), "judge") if combination.against and stops else needed
        for stop in self.random.sample(stops, len(stops)):
            if not (left := (surely - (server.answered - questions)).total()):
                break
            if stop == "Ctrl-C":
                self._interrupt(command, after=self.random.randrange(left))
                continue
            share = self.random.uniform(0.3, 0.7) / (2 if combination.batch else 1)
            owed = sum(server.charges) - usd
            limit = owed + share * left * usd_a_call
            # Second opinions never stop a run, and a batch that was ordered earlier is already paid for.
            must_stop = not owed and limit < 0.4 * len(needed) * usd_a_call * (1 if combination.batch else 2)
            said = evalrunner(*self._under(limit, command), exits=(3,) if must_stop else (0, 3)).stderr
            # A service's cost is known only afterwards, so its last call may pass the budget.
            slack = max(server.charges) if combination.app == "http" else 1e-9
            spent = sum(server.charges) - usd
            assert spent <= limit + slack, f"it spent ${spent} of a budget of ${limit}: {said}"
        evalrunner(*self._under(self._enough, command))
        bought = server.answered - questions
        missing = surely - bought
        assert not missing, f"never asked: {_described(missing)}"
        if combination.app == "http" and combination.talk == "user" and stops:
            bought -= _of(bought - needed, "app")  # a service has sessions, so its conversation starts again
        assert not bought - needed, f"paid for twice: {_described(bought - needed)}"
        assert sorted(_booked()) == approx(sorted(server.charges)), "calls.jsonl is not the server's bill"

    def _under(self, budget_usd, command):
        if command[0] == "run" and (self.combination.suite or self.combination.against):
            return [*command, *(["--budget", budget_usd] if budget_usd else [])]
        write_project(self.combination, budget_usd=budget_usd)
        return command

    def _interrupt(self, command, after):
        unbooked = self.server.unbatched - self._booked_unbatched()
        self.server.interrupt_after(after, lambda: self.server.unbatched - self._booked_unbatched() <= unbooked)
        try:
            evalrunner(*self._under(self._enough, command), exits=(130,))
        finally:
            self.server.go_on()

    def _booked_unbatched(self):
        """A batched call has no latency."""
        return sum(bool(call["cost_usd"]) and call.get("latency_s") is not None for call in _calls())

    def _compare(self, run, plain):
        found, expected = _outcome(run), _outcome(plain)
        for key in expected | found:
            assert found.get(key) == expected.get(key), f"{key} of {run} is {found.get(key)}, not {expected.get(key)}"
        _check_costs(run)


@contextmanager
def _server():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs ignore it
    short_waits = patch.multiple(batches, QUIET_S=0.03, FIRST_POLL_S=0.01)
    try:
        with Server() as server, patch.dict(os.environ, server.environment), short_waits:
            yield server
    finally:
        signal.signal(signal.SIGINT, before)


def check(combination, cluster=None):
    """`cluster` is the address for a combination with Ray."""
    with _server() as server, TemporaryDirectory() as folder, chdir(folder):
        Crossing(combination, server, cluster).check()


def check_refused(combination):
    with _server() as server:
        write_project(combination)
        said = evalrunner("run", "first.yaml", *["--batch"] * combination.batch, exits=(2,)).stderr
        assert not server.requests
        assert not REPORTS.exists()
        return said
