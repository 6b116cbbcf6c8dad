"""The command line loads only parts of each SDK. Most tests run inside pytest's process, which loads them whole."""

import pytest

from tests.fake_api import http_error, overloaded

LIST_MODULES = "import atexit, sys; atexit.register(lambda: print('loaded:', *sys.modules))"


@pytest.mark.parametrize(
    ("app", "model", "unused"),
    [
        ("claude", "claude-haiku-5-5", "anthropic.types.beta.session_create_params"),
        ("openai", "gpt-5-nano", "openai.types.eval_create_params"),
    ],
)
def test_replies_and_errors_need_only_a_part_of_the_sdk(api, process, write_eval, app, model, unused):
    api.script({"a": [overloaded(), "1"], "b": http_error(400, "that is too long")})
    path = write_eval({"a": "1", "b": "2"}, app={"type": app}, models=[model])

    done = process("run", path, "--out", "out", setup=LIST_MODULES)

    report, loaded = done.stdout.split("loaded:")
    assert "1 passed, 0 failed, 1 errored" in report and "that is too long" in report
    assert unused not in loaded.split()
    __import__(unused)  # or the check above would pass after the SDK had renamed it


def test_a_cloud_loads_the_rest_of_the_sdk_after_a_direct_call(api, process, write_eval):
    api.reply = "1"
    cloud = {"platform": "foundry", "base_url": api.url, "api_key_env": "ANTHROPIC_API_KEY"}
    path = write_eval({"a": "1"}, variants={"direct": {}, "cloud": cloud})

    done = process("run", path, "--out", "out")

    assert (done.returncode, len(api.requests)) == (0, 2)


def test_the_sdk_still_logs_when_its_variable_asks_for_that(api, process, write_eval):
    done = process("run", write_eval({"a": "ok"}), "--out", "out", env={"ANTHROPIC_LOG": "info"})

    assert "HTTP Request: POST" in done.stderr
