"""Pure statistics. The case is the unit: repeats of one case are not independent."""

from evalrunner.stats.difficulty import too_many_never_pass
from evalrunner.stats.intervals import (
    Interval,
    paired_bound,
    paired_interval,
    proportion_difference,
    proportion_interval,
    ratio_interval,
    score_interval,
)
from evalrunner.stats.measures import kappa, pass_all_k, pass_at_k, percentile
from evalrunner.stats.power import POWER, Noise, cases_needed, detectable_change, noise_of, repeats_needed

__all__ = [
    "POWER",
    "Interval",
    "Noise",
    "cases_needed",
    "detectable_change",
    "kappa",
    "noise_of",
    "paired_bound",
    "paired_interval",
    "pass_all_k",
    "pass_at_k",
    "percentile",
    "proportion_difference",
    "proportion_interval",
    "ratio_interval",
    "repeats_needed",
    "score_interval",
    "too_many_never_pass",
]
