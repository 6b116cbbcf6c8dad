import pytest

from evalrunner.store import read_trials

APP = {"type": "python", "function": "app.py:f"}


@pytest.fixture(autouse=True)
def function(write):
    write("app.py", "def f(text, top_k, suffix='', repeat=0):\n    return text[:top_k] + suffix")


def test_a_variant_changes_one_argument_and_keeps_the_others(write_eval, run, tmp_path):
    variants = {"one": {}, "two": {"args": {"top_k": 2}}}
    write_eval({"abc": "ab!"}, app=APP | {"args": {"top_k": 1, "suffix": "!"}}, variants=variants)
    run()
    assert {key[0]: trial.passed for key, trial in read_trials(tmp_path / "out").items()} == {"one": False, "two": True}


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ({}, "needs `top_k`"),
        ({"top_k": 1, "sufix": ""}, "no parameter `sufix` for `args.sufix`; it takes suffix, top_k"),
        ({"top_k": 1, "text": ""}, "that gets the input"),
        ({"top_k": 1, "repeat": 3}, "would hide the `repeat`"),
    ],
)
def test_arguments_that_do_not_fit_the_function_are_refused_before_the_run(write_eval, run, args, cause):
    write_eval({"abc": "a"}, app=APP | {"args": args})
    result = run()
    assert result.exit_code == 2 and cause in result.stderr
