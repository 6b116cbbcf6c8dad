"""The two SDKs. `python -m benchmarks.frameworks` runs the other libraries."""

import pytest

from tests import frameworks


@pytest.mark.parametrize("function", ["on_anthropic.py:messages", "on_openai.py:responses"])
def test_an_unchanged_agent_gives_its_tool_calls_and_the_servers_bill(function, api, run, tmp_path):
    api.reply = frameworks.reply
    frameworks.write_eval(tmp_path, {"type": "python", "function": function}, function.partition(":")[2], trials=100)

    assert run().exit_code == 0
    assert list(frameworks.faults("out", api)) == []
