import os
from random import Random

import pytest

from benchmarks.kills import copy_of_example, measure


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.parametrize(("kind", "kills"), [("agent", 3), ("regrade", 1), ("climb", 2)])
def test_ctrl_c_and_a_kill_change_nothing_and_buy_nothing_twice(kind, kills, tmp_path):
    project = copy_of_example(tmp_path / "template")
    lines = (project / "cases.csv").read_bytes().splitlines(keepends=True)
    (project / "cases.csv").write_bytes(b"".join(lines[::5]))
    config = project / "hillclimb.yaml"
    config.write_bytes(config.read_bytes().replace(b"rounds: 8", b"rounds: 2").replace(b"\nsplit:", b"\n# split:"))

    _, faults = measure(kind, kills, Random(0), project)

    assert faults == []
