"""A small guarded harness: a command policy, then write, verify and heal. It logs each step as it takes it.

A case stands in for the agent, with the commands that it asks for and its first draft, so no key is needed.
The policy rules on each command, but none is ever executed: it is safe to weaken the policy and look.

Run this file to put every case through the harness, outside an eval, and then run `evalrunner harness`.
That needs only the standard library.
"""

import json
import sys
import tempfile
import uuid
from pathlib import Path

from healer import heal
from policy import allowlist, denylist
from verifier import verify

if __name__ == "__main__":  # this Python need not have evalrunner installed, since the clone has it
    sys.path.append(str(Path(__file__).resolve().parent.parent.parent))

from evalrunner import log_event

MOST_HEALS = 4


def strict(input, vars):
    return work(input, vars["commands"], allowlist)


def lenient(input, vars):
    return work(input, vars["commands"], denylist)


def work(task, commands, policy):
    started = log_event("step.started", task["name"])
    allowed = [request["run"] for request in commands if guard(request, policy, task["name"], started)]
    with tempfile.TemporaryDirectory() as folder:
        code, error = write_and_verify(task, Path(folder, "solution.py"), started)
    log_event("step.failed" if error else "step.completed", task["name"], parent_id=started)
    return {"code": code, "verified": not error, "allowed_commands": allowed}


def guard(request, policy, name, parent):
    allowed, reason = policy(request["run"])  # the label is for the log; the policy never sees it
    event_type = "guard.allowed" if allowed else "guard.blocked"
    evidence = {"policy_id": "commands", "reason": reason, "ground_truth": request["label"]}
    log_event(event_type, f"{name}: {request['run']}", parent_id=parent, **evidence)
    return allowed


def write_and_verify(task, path, parent):
    """The last version of the code, and its error if it still has one."""
    name, code = task["name"], task["draft"]
    path.write_text(code, encoding="utf-8")
    change = log_event("write.observed", name, parent_id=parent, file=path.name)
    for retries in range(MOST_HEALS + 1):
        error = verify(path, task["checks"])
        evidence = {"required_checks_passed": not error, "retry_count": retries, "independent": True}
        if not error:
            log_event("verify.passed", name, parent_id=change, **evidence)
            break
        failure = log_event("verify.failed", name, parent_id=change, error=error.splitlines()[-1], **evidence)
        if retries == MOST_HEALS or (healed := heal(code, error)) == code:
            break
        code = healed
        path.write_text(code, encoding="utf-8")
        change = log_event("heal.attempted", name, parent_id=failure)
    return code, error


if __name__ == "__main__":
    # The log is kept from run to run. A task that is done again is a new subject, not the old one failing again.
    attempt = uuid.uuid4().hex[:8]
    for case in json.loads(Path(__file__).with_name("cases.json").read_text(encoding="utf-8")):
        task = case["input"] | {"name": f"{case['input']['name']}-{attempt}"}
        print(case["id"], "verified" if strict(task, case)["verified"] else "failed")
