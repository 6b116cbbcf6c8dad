import random
import subprocess
import sys
from math import comb, inf

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalrunner import stats

quick = settings(max_examples=60, deadline=None, database=None, derandomize=True)
scores = st.lists(st.sampled_from([0.0, 1.0]) | st.floats(0, 1), min_size=1, max_size=40)
differences = st.lists(st.sampled_from([-1.0, 0.0, 1.0]) | st.floats(-1, 1), min_size=1, max_size=40)


@quick
@given(scores)
def test_a_score_interval_holds_its_mean_stays_on_the_scale_and_is_never_a_point(values):
    mean, low, high = stats.score_interval(values)
    assert 0 <= low <= mean <= high <= 1
    assert high - low > 0.01


@quick
@given(scores)
def test_counting_failures_gives_the_mirror_image_of_counting_passes(values):
    _, low, high = stats.score_interval(values)
    assert stats.score_interval([1 - value for value in values])[1:] == pytest.approx((1 - high, 1 - low))


@quick
@given(scores, differences)
def test_more_confidence_never_narrows_an_interval(values, changes):
    for method, sample in ((stats.score_interval, values), (stats.paired_interval, changes)):
        usual, strict = method(sample), method(sample, 0.99)
        assert strict.low <= usual.low and usual.high <= strict.high


@quick
@given(differences)
def test_swapping_the_sides_mirrors_a_paired_interval(values):
    mean, low, high = stats.paired_interval(values)
    assert -1 <= low <= mean <= high <= 1
    assert stats.paired_interval([-value for value in values]) == pytest.approx((-mean, -high, -low))


@quick
@given(st.lists(st.tuples(st.floats(1e-6, 1e3), st.floats(1e-6, 1e3)), min_size=1, max_size=20))
def test_a_ratio_is_of_the_totals_and_lies_in_its_interval(pairs):
    a, b = zip(*pairs, strict=True)
    ratio, low, high = stats.ratio_interval(a, b)
    assert ratio == pytest.approx(sum(b) / sum(a))
    assert 0 <= low <= ratio <= high


@pytest.mark.parametrize("n", [14, 24, 50, 200])
@pytest.mark.parametrize("truth", [0.5, 0.689, 0.874, 0.948])
def test_the_exact_coverage_of_a_pass_rate_is_at_least_93_percent(n, truth):
    intervals = [stats.score_interval([1.0] * k + [0.0] * (n - k)) for k in range(n + 1)]
    covering = [k for k, (_, low, high) in enumerate(intervals) if low <= truth <= high]
    assert sum(comb(n, k) * truth**k * (1 - truth) ** (n - k) for k in covering) >= 0.93


def test_proportions_match_newcombes_published_examples():
    assert stats.proportion_interval(81, 263)[1:] == pytest.approx((0.2553, 0.3662), abs=1e-4)
    assert stats.clustered_proportion([(1, 1)] * 81 + [(0, 1)] * 182)[1:] == pytest.approx((0.2553, 0.3662), abs=1e-4)
    a, b = stats.proportion_interval(48, 80), stats.proportion_interval(56, 70)
    assert stats.proportion_difference(a, b) == pytest.approx((0.2, 0.0524, 0.3339), abs=1e-4)


def test_a_paired_interval_is_students_t_on_many_cases():
    # Mean 0.1 and standard deviation 0.5385: a standard error of 0.005385.
    interval = stats.paired_interval([1.0] * 2000 + [-1.0] * 1000 + [0.0] * 7000)
    assert interval == pytest.approx((0.1, 0.0894, 0.1106), abs=1e-4)


def test_a_few_cases_that_all_improve_prove_nothing():
    assert stats.paired_interval([1.0] * 3).low < 0 < stats.paired_interval([1.0] * 8).low


def test_a_ratio_interval_covers_the_true_ratio():
    rng, covered = random.Random(0), 0
    for _ in range(500):
        sizes = [rng.lognormvariate(0, 0.5) for _ in range(40)]
        a, b = ([size * factor * rng.lognormvariate(0, 0.3) for size in sizes] for factor in (1, 2))
        _, low, high = stats.ratio_interval(a, b)
        covered += low <= 2 <= high
    assert 460 <= covered <= 490


def test_ratios_of_nothing_do_not_divide_by_zero():
    assert stats.ratio_interval([0, 0], [0, 0]).mean == 1
    assert stats.ratio_interval([0, 0], [1, 2]).mean == inf
    assert stats.ratio_interval([1, 2], [0, 0]).mean == 0


def test_a_score_and_its_noise_need_neither_scipy_nor_numpy():
    code = (
        "import sys; from evalrunner import stats; from evalrunner.analysis import results;"
        "stats.score_interval([0, 1]); results.noise_advice([[0, 1], [1, 1]], 0.1);"
        "print(sorted({'scipy', 'numpy'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
