from itertools import combinations
from math import inf
from statistics import fmean

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalrunner import stats

quick = settings(max_examples=60, deadline=None, database=None, derandomize=True)
noises = st.builds(stats.Noise, st.floats(0, 0.125), st.floats(0, 0.125))


@quick
@given(st.lists(st.booleans(), min_size=1, max_size=7))
def test_pass_at_k_is_the_mean_over_every_choice_of_k_trials(trials):
    for k in range(1, len(trials) + 1):
        choices = list(combinations(trials, k))
        assert stats.pass_at_k(len(trials), sum(trials), k) == pytest.approx(fmean(map(any, choices)))
        assert stats.pass_all_k(len(trials), sum(trials), k) == pytest.approx(fmean(map(all, choices)))


def test_kappa_discounts_chance_and_is_undefined_without_variety():
    first = "y" * 25 + "n" * 25
    assert stats.kappa(first, "y" * 20 + "n" * 5 + "y" * 10 + "n" * 15) == pytest.approx(0.4)
    assert stats.kappa(first, "y" * 50) == 0
    assert stats.kappa("yyy", "yyy") is None


def test_percentiles_interpolate_and_allow_infinity():
    assert stats.percentile([4, 1, 3, 2], 50) == 2.5
    assert stats.percentile([7], 95) == 7
    assert stats.percentile([1] * 20 + [inf], 95) == 1
    assert stats.percentile([1, inf, inf], 95) == inf


def test_noise_is_split_between_cases_and_repeats():
    steady, random = stats.noise_of([[0, 0], [1, 1]] * 500), stats.noise_of([[0, 0], [0, 1], [1, 0], [1, 1]] * 250)
    assert steady == pytest.approx((0.25, 0), abs=0.001)
    assert random == pytest.approx((0, 0.25), abs=0.001)


@quick
@given(noises, st.integers(1, 5), st.sampled_from([0.02, 0.05, 0.1, 0.3]))
def test_the_advised_number_of_cases_is_the_least_that_detects_the_change(noise, repeats, change):
    cases = stats.cases_needed(noise, repeats, change)
    assert stats.detectable_change(noise, cases, repeats) <= change < stats.detectable_change(noise, cases - 1, repeats)


def test_repeats_cure_a_random_app_but_not_a_steady_one():
    assert stats.repeats_needed(stats.Noise(between=0.02, within=0.2), 200, 0.1) in range(2, 6)
    assert stats.repeats_needed(stats.Noise(between=0.25, within=0), 100, 0.1) is None
