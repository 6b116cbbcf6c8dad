import os
import subprocess
import sys

import pytest

STEPS = "add('boats')", "add('polish')", "add('clocks drums')"
RESULT = ("verdict", "gain", "trials", "stopped")


def essence(summary):
    return [summary[key] for key in RESULT], [(entry["decision"], entry["reason"]) for entry in summary["rounds"]]


def stop_at(project, calls, signal):
    """The app signals the climb as each of those calls begins."""
    pid, log = project.logs / "pid", project.logs / "calls"
    trap = f"""
    import os, signal, time
    open({str(log)!r}, "a").close()
    if (made := len(open({str(log)!r}).readlines())) in {calls}:
        if not os.path.exists(mark := {str(pid)!r} + str(made)):
            open(mark, "w").close()
            os.kill(int(open({str(pid)!r}).read()), signal.{signal})
            time.sleep(60)
    with open("""
    project.write("project/app.py", project.read("app.py").replace("\n    with open(", trap))


def start(project):
    argv = [sys.executable, "-m", "evalrunner", "hillclimb", project.folder / "hillclimb.yaml", "--out", project.out]
    with subprocess.Popen(argv, stderr=subprocess.PIPE, text=True) as process:
        (project.logs / "pid").write_text(str(process.pid))
        return process.communicate()[1], process.returncode


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_kills_change_nothing_and_buy_nothing_twice(project):
    undisturbed = project.set_up(*STEPS).climb(out=project.logs / "undisturbed")
    calls, proposals = sorted(project.calls), len(project.briefings)
    for path in (project.logs / "calls", project.logs / "briefings", *project.folder.rglob("*.ledger.json")):
        path.unlink()
    project.set_up(*STEPS)
    stop_at(project, [17, 70, 170], "SIGKILL")  # in the baseline, in a race, and in the verdict

    for _ in range(3):
        assert start(project)[1] == -9
        assert project.read("prompt.md") == "apples\n"
    resumed = project.climb()

    assert essence(resumed) == essence(undisturbed)
    assert (sorted(project.calls), len(project.briefings)) == (calls, proposals)


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_after_ctrl_c_it_says_how_to_go_on_and_refuses_a_changed_app_or_eval(project):
    project.set_up(*STEPS)
    stop_at(project, [50], "SIGINT")

    stderr, code = start(project)
    assert (code, "Traceback" in stderr) == (130, False)
    assert f"--out {project.out}" in stderr

    cases = project.read("cases.jsonl")
    project.write("project/cases.jsonl", cases.replace('"expected": "drums"', '"expected": "x"'))
    assert "the eval's cases or graders" in project.refusal()
    project.write("project/cases.jsonl", cases)
    project.write("project/notes.txt", "unrelated")
    assert "notes.txt" in project.refusal()
    project.write("project/hillclimb.yaml", project.read("hillclimb.yaml").replace("rounds: 3", "rounds: 1"))

    summary = project.climb("--allow-changes")
    assert len(summary["rounds"]) == sum(briefing["task"] == "propose" for briefing in project.briefings) == 1
    assert any("notes.txt" in caveat for caveat in summary["caveats"])
