import json
from datetime import UTC, datetime, timedelta

import pytest

START = datetime(2026, 3, 2, 9, tzinfo=UTC)  # a Monday
TOP_LEVEL = ("event_id", "ts", "run_id", "agent", "model")


class Log:
    """Builds a log, a second an event. Keywords go into evidence_ref, but for those in TOP_LEVEL."""

    def __init__(self):
        self.events = []

    def add(self, event_type, subject="s", parent=None, **fields):
        n = len(self.events) + 1
        event = {"event_id": f"e{n}", "run_id": "r", "workflow_id": "w", "stage": "x", "outcome": "x", "source": "test"}
        event |= {"event_type": event_type, "subject_id": subject, "parent_id": parent}
        event |= {"ts": (START + timedelta(seconds=n)).isoformat()}
        event |= {name: fields.pop(name) for name in TOP_LEVEL if name in fields}
        self.events.append(event | {"evidence_ref": fields})
        return event["event_id"]

    def guards(self, count, decision, truth, **fields):
        fields = {"policy_id": "p", "reason": "because"} | ({"ground_truth": truth} if truth else {}) | fields
        for _ in range(count):
            self.add(f"guard.{decision}", **fields)

    def attempt(self, subject, result, **fields):
        """A write and its verification, with full evidence."""
        write = self.add("write.observed", subject, **{k: v for k, v in fields.items() if k in ("agent", "run_id")})
        fields = {"required_checks_passed": result == "passed", "retry_count": 0} | fields
        return self.add(f"verify.{result}", subject, write, **fields)

    def heal(self, subject, failure, result, **fields):
        return self.add(f"verify.{result}", subject, self.add("heal.attempted", subject, failure), **fields)

    def steps(self, ended, unended=0):
        for n in range(ended + unended):
            started = self.add("step.started", f"step-{n}")
            if n < ended:
                self.add(("step.completed", "step.failed", "step.blocked")[n % 3], f"step-{n}", started)

    def cohort(self, name, recovered, total):
        for n in range(total):
            self.add("learning.outcome", cohort=name, verified_recovery=n < recovered)

    @property
    def lines(self):
        return [json.dumps(event) for event in self.events]


@pytest.fixture
def log():
    return Log()


@pytest.fixture
def new_log():
    return Log


@pytest.fixture
def harness(evalrunner, write):
    """Runs `evalrunner harness` on a Log, on lines or on bytes."""

    def harness(content, *options):
        lines = content.lines if isinstance(content, Log) else content
        data = lines if isinstance(lines, bytes) else "".join(f"{line}\n" for line in lines).encode()
        return evalrunner("harness", write("events.jsonl", data).name, *options)

    return harness


@pytest.fixture
def card(harness):
    """What --json prints."""

    def card(content, *options):
        result = harness(content, "--json", *options)
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout)

    return card
