import random

import pytest

from tests.graders.grading import grade

EMBEDDING = {"type": "similar", "by": "embedding", "model": "text-embedding-3-small", "threshold": 0.9}


@pytest.mark.parametrize("kind", ["rouge1", "rouge2", "rougeL"])
def test_rouge_equals_rouge_score(kind):
    from rouge_score.rouge_scorer import RougeScorer

    rng, scorer = random.Random(kind), RougeScorer([kind])
    words = [
        "the",
        "The",
        "cat",
        "cats",
        "sat,",
        "on",
        "a",
        "mat.",
        "it's",
        "3.5",
        "6-7",
        "snake_case",
        "(x)",
        "\n",
        "—",
    ]
    for _ in range(200):
        reference, answer = ("so we " + " ".join(rng.choices(words, k=rng.randint(0, 40))) for _ in range(2))
        theirs = scorer.score(reference, answer[3:])[kind].fmeasure
        assert grade("similar", answer[3:], reference, rouge=kind).score == pytest.approx(theirs)


@pytest.mark.parametrize("by", ["rouge", "f1"])
@pytest.mark.parametrize(
    ("answer", "reference", "score"),
    [
        ("Москва — столица", "москва столица России", 0.8),
        ("北京是首都。", "上海是首都", 0.6),
        ("दिल्ली राजधानी", "दिल्ली शहर", 0.5),
        ("καλημέρα", "привет", 0),
        ("", "Paris", 0),
        ("It is -5", "it is 5", 2 / 3),
        ("(−$5)", "$5", 0),
        ("- 5", "5", 1),
        ("It is **-5**", "it is 5", 2 / 3),
        ('"-5"', "-5", 1),
        ("C++", "C#", 0),
        ("c++.", "C++", 1),
    ],
)
def test_every_script_has_words(by, answer, reference, score):
    assert grade("similar", answer, reference, by=by).score == pytest.approx(score)


@pytest.mark.parametrize(
    ("answer", "reference", "score"),
    [("the U.S. Army!", "US army", 1), ("in Paris", "Paris", 2 / 3), ("35", "3.5", 0), ("-5", "5", 0), ("the", "A", 0)],
)
def test_f1_ignores_articles_and_punctuation_but_not_what_changes_a_number(answer, reference, score):
    assert grade("similar", answer, reference, by="f1").score == pytest.approx(score)


def test_the_nearest_reference_counts_and_passes_from_the_threshold():
    options = {"by": "f1", "match": "any"}

    assert grade("similar", "in Paris", "Lutetia|Paris", threshold=0.6, **options).passed
    by_default = grade("similar", "in Paris", "Lutetia|Paris", **options)
    assert (by_default.passed, by_default.reason) == (False, 'F1 is 0.67 against "Paris"; `threshold` is 1')


@pytest.mark.parametrize(
    ("expected", "grader", "cause"),
    [
        ("...", {"type": "similar"}, "too few words"),
        (["a", "b"], {"type": "similar"}, "match: any"),
        (["a", "b"], EMBEDDING, "match: any"),
        ("a", {"type": "similar", "by": "embedding"}, "`model`"),
    ],
)
def test_what_cannot_be_compared_is_refused_before_the_run(run, api, expected, grader, cause):
    result = run([{"id": "a", "input": "a", "expected": expected, "output": "a"}], grader)

    assert (result.exit_code, api.requests) == (2, [])
    assert cause in result.stderr


def test_embeddings_are_paid_for_once_and_counted(run, api):
    answers = {"same": "green tea", "half": "green car", "blank": " "}
    cases = [{"id": name, "input": "q", "expected": "tea green", "output": text} for name, text in answers.items()]
    settings = {"prices": {EMBEDDING["model"]: {"input": 1000, "output": 0}}, "limits": {"budget_usd": 5}}

    result = run(cases, EMBEDDING, out="out", grade_twice=5, **settings)
    run(cases, EMBEDDING, out="out", grade_twice=5, **settings)

    assert result.scores == {"same": 1, "half": 0.5, "blank": 0}
    assert len(api.requests) == 2
    assert result.summary["judge_cost_usd"] == pytest.approx(2 * 6 * 1000 / 1e6)


def test_a_refused_embedding_is_an_error_and_no_score(run, api):
    grader = EMBEDDING | {"params": {"unknown": 1}}

    result = run([{"id": "a", "input": "q", "expected": "tea", "output": "tea"}], grader)

    assert result.trials["a"]["status"] == "grader_errored"
