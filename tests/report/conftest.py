import pytest


@pytest.fixture
def run_answers(evalrunner, write, write_eval, tmp_path):
    """Grades recorded answers through the command line. Returns the result, with the run's `folder`."""

    def run_answers(rows, out="run", **settings):
        write("cases.jsonl", rows)
        path = write_eval([{"file": "cases.jsonl", "source": "written"}], **{"app": {"type": "recorded"}} | settings)
        result = evalrunner("run", path, "--out", out)
        assert result.exit_code != 2, result.stderr
        result.folder = tmp_path / out
        return result

    return run_answers
