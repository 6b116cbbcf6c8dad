import json
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest

from evalrunner import log_event
from evalrunner.harness import log
from evalrunner.harness.events import read_files
from evalrunner.schema_files import schema


def test_what_is_logged_with_the_defaults_is_valid_and_is_found_by_the_command(evalrunner):
    write = log_event("write.observed", "задача", file=Path("a.py"), note="half an emoji \ud83d\nand a\u2028break")
    log_event("verify.passed", "задача", parent_id=write, required_checks_passed=True, retry_count=0)

    result = json.loads(evalrunner("harness", "--json").stdout)

    assert (result["event_count"], result["overall_score"]) == (2, 100)
    for line in Path(log.DEFAULT_LOG).read_bytes().splitlines():
        jsonschema.validate(json.loads(line), schema("event"))


def test_the_trials_log_outranks_the_harnesss_own(monkeypatch):
    monkeypatch.setenv("EVALRUNNER_TRACE", "trial.jsonl")

    log_event("step.started", "s", path="own.jsonl")

    assert [path.name for path in Path().iterdir()] == ["trial.jsonl"]


@pytest.mark.parametrize("wrong", [{"subject_id": ""}, {"subject_id": 7}, {"parent_id": 3}, {"score": float("nan")}])
def test_what_would_be_an_invalid_line_is_refused(wrong):
    with pytest.raises(ValueError):
        log_event(**{"event_type": "step.started", "subject_id": "s"} | wrong)

    assert not Path(log.DEFAULT_LOG).exists()


def test_a_torn_line_does_not_swallow_the_next_event(write):
    path = write("events.jsonl", b'{"event_id": "to')

    log_event("step.started", "s", path=path)

    assert [event.line for event in read_files([path]).events] == [2]


def test_a_copy_of_the_file_logs_from_many_processes_and_threads_without_evalrunner(tmp_path):
    shutil.copy(log.__file__, "copied.py")
    script = """if True:
        from concurrent.futures import ThreadPoolExecutor
        from copied import log_event
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda n: log_event("note", "s", path="events.jsonl", padding="x" * 500 * n), range(100)))
    """

    writers = [subprocess.Popen([sys.executable, "-S", "-c", script]) for _ in range(4)]

    assert [writer.wait() for writer in writers] == [0] * 4
    assert len(read_files([tmp_path / "events.jsonl"]).events) == 400
    assert Path("events.jsonl").read_bytes().count(b"\n") == 400


def test_importing_evalrunner_does_not_load_the_reducer():
    script = "import sys, evalrunner; print(*sys.modules)"

    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()

    ours = {name for name in loaded if name.startswith("evalrunner.")}
    assert ours == {"evalrunner.records", "evalrunner.harness", "evalrunner.harness.log"} and "msgspec" not in loaded
