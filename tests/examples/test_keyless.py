import json

import pytest

from tests.docs.pages import ROOT


@pytest.mark.parametrize(("name", "passed", "cases"), [("geology-rag", 22, 24), ("address-extraction", 55, 62)])
def test_an_example_with_no_model_scores_what_its_readme_says(evalrunner, name, passed, cases):
    result = evalrunner("run", ROOT / "evals" / name / "eval.yaml", "--out", "out", "--json")

    trials = json.loads(result.stdout)["variants"][0]["trials"]
    assert (result.exit_code, trials["passed"], trials["graded"]) == (0, passed, cases)
    assert f"{passed} of the {cases}" in (ROOT / "evals" / name / "README.md").read_text(encoding="utf-8")
