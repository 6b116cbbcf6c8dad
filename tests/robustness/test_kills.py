import os
from random import Random

import pytest

from benchmarks.kills import measure


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.parametrize("kind", ["run", "regrade", "climb"])
def test_ctrl_c_and_a_kill_change_nothing_and_buy_nothing_twice(kind, tmp_path):
    _, faults = measure(kind, 2, Random(0), tmp_path)

    assert faults == []
