"""One seed, on this machine. tests/cluster runs its combinations with Ray."""

import sys

import pytest

from tests.crossing.checks import check, check_refused
from tests.crossing.combinations import REFUSED, Combination, quick


@pytest.mark.skipif(sys.platform == "win32", reason="it signals its own process")
@pytest.mark.parametrize("combination", [each for each in quick() if not each.ray], ids=str)
def test_crossed_features_give_a_plain_runs_results_and_pay_the_servers_bill(combination):
    check(combination)


@pytest.mark.parametrize("pair", REFUSED, ids=lambda pair: str(Combination(**pair)))
def test_a_pair_that_cannot_work_is_refused_with_nothing_spent(pair):
    [(feature, value)] = [item for item in pair.items() if item[0] != "app"]

    said = check_refused(Combination(**pair))

    assert (feature if value is True else value.removesuffix("s")) in said
