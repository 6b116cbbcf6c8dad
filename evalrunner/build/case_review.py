"""The page on which a person reviews an eval's cases. `decisions` imports what it exports."""

from pathlib import Path

from evalrunner.build.approvals import assign_eval_id
from evalrunner.build.corrections import Corrector
from evalrunner.config import load_eval
from evalrunner.config.approvals import read_approvals
from evalrunner.records import Case, Json
from evalrunner.report.pages import check_page
from evalrunner.report.review import write_case_review
from evalrunner.run import REPORTS
from evalrunner.store import digest, safe_name
from evalrunner.store.retention import keep_file_out_of_git


def write_review(eval_file: Path, out: Path | None) -> Path:
    evaluation = load_eval(eval_file)
    page = out or REPORTS / safe_name(evaluation.name) / "review.html"
    check_page(page, "review_cases.html")
    identity, approvals = assign_eval_id(evaluation), read_approvals(evaluation)
    corrector = Corrector(eval_file, evaluation)
    label_lists: dict[tuple[str, ...], int] = {}  # most cases share one

    def item(case: Case) -> Json:
        case_hash = evaluation.case_hashes[case.id]
        return {
            "id": case.id,
            "hash": case_hash,
            "status": approvals.status(case.id, case_hash),
            "tags": case.tags,
            "entryTags": [tag for tag in corrector.entry_tags[case.id] if tag in case.tags],
            "labels": label_lists.setdefault(tuple(corrector.labels(case)), len(label_lists)),
            "fields": corrector.fields(case),
        }

    data = {
        "name": f"{safe_name(evaluation.name)}-decisions",
        "scope": digest([evaluation.name, identity or str(evaluation.path)]),
        "eval": {"eval": evaluation.name, "eval_id": identity},
        "items": list(map(item, evaluation.cases)),
        "labels": list(label_lists),
        "takesNewLabels": corrector.takes_new_labels,
        "imported": list(approvals.imported),
    }
    keep_file_out_of_git(page, evaluation.case_files)
    write_case_review(page, evaluation, data)
    return page
