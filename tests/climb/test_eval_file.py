import pytest

from evalrunner.climb.records import Candidate
from evalrunner.climb.settings import EvalFile
from evalrunner.errors import InputError

START = Candidate(model="big", effort="high", params={"max_tokens": None, "top": None})
SMALL = {"model": "small", "effort": "high"}


def written(text, variant=None, **setting):
    return EvalFile("eval.yaml", text, variant, START).text_for(Candidate(**setting))


@pytest.mark.parametrize(
    ("before", "setting", "after"),
    [
        (
            "app: {type: claude}  # ours\r\nmodels: ['big']  # dear\r\nefforts: [low, high]\r\n",
            SMALL,
            "app: {type: claude}  # ours\r\nmodels: ['small']  # dear\r\nefforts: [high]\r\n",
        ),
        (
            "\ufeffapp:\n  model: big # 日本\n  effort: high\n  type: claude\n",
            {"model": "small"},
            "\ufeffapp:\n  model: small # 日本\n  type: claude\n",
        ),
        (
            "app: {type: claude}\nmodels:\n- big  # dear\n- small\n\n# the end\n",
            SMALL,
            "app: {type: claude}\nmodels:\n# dear\n- small\nefforts: [high]\n\n# the end\n",
        ),
        (
            "app:\n  system: |\n    Be brief.\n\nmodels: [big]\n",
            {"model": "big", "params": {"max_tokens": 512, "top": "no"}},
            'app:\n  system: |\n    Be brief.\n  max_tokens: 512\n  params: {top: "no"}\n\nmodels: [big]\n',
        ),
    ],
)
def test_a_winning_setting_leaves_comments_and_layout_alone(before, setting, after):
    assert written(before, **setting) == after


def test_only_the_climbed_variant_changes():
    text = "app: {type: claude, model: big}\nvariants:\n  a: {}\n  b: {}\n"

    assert written(text, "b", model="small") == text.replace("b: {}", "b: {model: small}")


def test_an_edit_that_would_reach_through_an_anchor_is_refused():
    with pytest.raises(InputError, match="without changing something else"):
        written("user: {model: &m big}\napp: {model: *m}\n", model="small")
