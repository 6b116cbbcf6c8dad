import random

import pytest

from tests.graders.grading import grade


def retrieve(ids, relevant, **options):
    return grade(
        "retrieval", {"sources": [{"id": each} for each in ids]}, relevant, extract="$.sources[*].id", **options
    )


@pytest.mark.parametrize("k", [1, 3, 10, None])
def test_the_metrics_equal_those_of_ir_measures(k):
    from ir_measures import RR, P, R, SetP, SetR, iter_calc, nDCG

    rng, ids = random.Random(k or 0), [f"d{n}" for n in range(20)]
    rankings = {str(n): rng.sample(ids, rng.randint(1, 15)) for n in range(100)}
    qrels = {n: {d: rng.randint(0, 3) for d in rng.sample(ids, 5)} | {rng.choice(ids): 1} for n in rankings}
    run = {n: {d: -float(rank) for rank, d in enumerate(ranking)} for n, ranking in rankings.items()}
    measures = [R @ k, P @ k, RR @ k, nDCG @ k] if k else [SetR, SetP, RR, nDCG]
    names = dict(zip(measures, ["recall", "precision", "mrr", "ndcg"], strict=True))

    theirs = {(row.query_id, names[row.measure]): row.value for row in iter_calc(measures, qrels, run)}

    grades = {n: retrieve(ranking, qrels[n], k=k) for n, ranking in rankings.items()}
    assert {(n, part): v for n, each in grades.items() for part, v in each.metrics.items()} == pytest.approx(theirs)
    assert all(each.score == each.metrics["recall"] for each in grades.values())


@pytest.mark.parametrize(
    "relevant",
    [
        [7, 12],
        ["7", 12.0],
        "7|12",
        "[7, 12]",
        "['7' '12']",
        '{"7": 2, "12": 1, "3": 0}',
        [{"doc_id": 7, "relevance": "2"}, {"doc_id": 12}],
    ],
)
def test_relevant_ids_are_read_as_data_sets_write_them(relevant):
    assert retrieve([7, "3"], relevant).score == 0.5


@pytest.mark.parametrize("output", [["a", "b"], '["a", "b"]', "a, b", "a\nb", [{"id": "a"}, {"id": "b"}]])
def test_an_output_may_be_the_ids_alone(output):
    assert grade("retrieval", output, "b").metrics["mrr"] == 0.5


def test_a_repeated_id_counts_once_and_a_source_with_no_id_keeps_its_place():
    metrics = retrieve(["a", "a", None, None, "b"], ["a", "b"], k=3).metrics

    assert (metrics["recall"], metrics["precision"]) == (0.5, 1 / 3)


def test_ids_are_compared_whole():
    assert retrieve([7], "007").score == 0
    assert retrieve(["Paris, Texas"], ["Paris"]).score == 0
    assert retrieve(["Paris, Texas"], ["Paris, Texas"]).score == 1


def test_an_empty_retrieval_is_zero_in_every_part():
    assert retrieve([], "a").metrics == {"recall": 0, "precision": 0, "mrr": 0, "ndcg": 0}


def test_it_does_not_apply_where_nothing_is_relevant():
    found = retrieve(["a"], [])

    assert (found.score, found.error) == (None, None)


def test_an_object_with_no_extract_is_an_error():
    assert "set `extract`" in grade("retrieval", {"text": "a", "sources": ["a"]}, "a").error


@pytest.mark.parametrize("relevant", ["a, b", {"a": "high"}, [["a"]], '{"a": 1', [{"title": "a"}], [None]])
def test_unreadable_relevant_ids_are_refused_before_the_run(run, relevant):
    result = run([{"id": "q", "input": "q", "output": "a", "expected": relevant}], {"type": "retrieval"})

    assert result.exit_code == 2
    assert 'grader "retrieval"' in result.stderr


RAG = """
def ask(input):
    answer, source = input.split()
    return {"text": answer, "sources": [{"id": source}]}
"""


def test_a_run_says_which_failures_were_retrievals_and_which_the_answers(run, write):
    write("rag.py", RAG)
    inputs = {"right": "yes d1", "lucky": "yes d2", "lost": "no d2", "muddled": "no d1", "crash": "no"}
    cases = [{"id": name, "input": text, "expected": "yes", "gold": "d1"} for name, text in inputs.items()]
    retrieval = {"type": "retrieval", "extract": "$.sources[*].id", "column": "gold", "measure_only": True}
    app = {"type": "python", "function": "rag.py:ask", "answer": "$.text"}

    result = run(cases, {"type": "exact"}, retrieval, app=app, repeats=2)

    assert result.summary["failures"] == {
        "retrieval": {"trials": 2, "cases": ["lost"]},
        "answer": {"trials": 2, "cases": ["muddled"]},
        "other": {"trials": 2, "cases": ["crash"]},
    }
    assert result.summary["metrics"]["retrieval.recall"]["value"] == pytest.approx(0.4)
    assert 'href="#group=retrieval%20failures"' in (result.folder / "index.html").read_text(encoding="utf-8")
    assert "reference_fails" not in (result.folder / "summary.json").read_text(encoding="utf-8")


def test_the_pages_rows_show_the_answer_and_not_its_sources(run):
    outputs = [{"sources": [{"id": "a"}], "text": "Thirty days"}, {"lost": "way"}]
    cases = [{"input": f"q{n}", "expected": ["a"], "output": output} for n, output in enumerate(outputs)]

    result = run(
        cases, {"type": "retrieval", "extract": "$.sources[*].id"}, app={"type": "recorded", "answer": "$.text"}
    )

    assert "<p>Thirty days" in (result.folder / "index.html").read_text()
