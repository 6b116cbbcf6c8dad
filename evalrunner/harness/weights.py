"""How much each component counts. These are operating priorities, not fitted values."""

from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

from evalrunner.errors import InputError, Problem, did_you_mean

Weights = dict[str, Fraction]

DEFAULT_WEIGHTS: Weights = {
    "prevention_quality": Fraction("0.25"),
    "first_pass_quality": Fraction("0.25"),
    "recovery_quality": Fraction("0.31"),
    "learning_quality": Fraction(0),
    "measurement_integrity": Fraction("0.19"),
}


def read_weights(path: Path) -> Weights:
    """A JSON or YAML mapping that replaces all of the weights: a component that it leaves out has none."""
    from evalrunner.config import read_yaml

    document = read_yaml(path)
    if not isinstance(document.data, dict) or not document.data:
        raise InputError(Problem(str(path), "it does not map components to weights", 'write {"recovery_quality": 1}'))
    problems = [
        Problem(document.place(name), *fault) for name in document.data for fault in _faults(name, document.data[name])
    ]
    if problems:
        raise InputError(*problems)
    return {name: Fraction(str(document.data.get(name, 0))) for name in DEFAULT_WEIGHTS}


def _faults(name: object, weight: object) -> Iterator[tuple[str, str]]:
    if name not in DEFAULT_WEIGHTS:
        yield f'unknown component "{name}"', did_you_mean(str(name), DEFAULT_WEIGHTS)
    elif isinstance(weight, bool) or not isinstance(weight, int | float) or not 0 <= weight <= 1e9:
        yield f"the weight of {name} is {weight!r}", "write a number from 0 to 1e9, unquoted, such as 0.25"
