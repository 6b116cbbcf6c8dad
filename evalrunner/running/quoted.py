"""The cases whose input is in a file that the app reads."""

from collections.abc import Sequence

from evalrunner.apps import options_of
from evalrunner.config import Eval
from evalrunner.project.borrowing import WEIGHTS
from evalrunner.project.corpus import CaseFinder
from evalrunner.project.listing import is_in_output, is_log
from evalrunner.records import Json, as_text
from evalrunner.running.files import Files
from evalrunner.running.folder import REPORTS
from evalrunner.store.files import relative

_NOT_TEXT = (*WEIGHTS, ".faiss", ".npy", ".npz", ".png", ".jpg", ".jpeg", ".webp", ".gif", ".mp3", ".mp4", ".wav")


def cases_in_app_files(evaluation: Eval, apps: Sequence[Json]) -> dict[str, list[str]]:
    """Case ids, by the file's path from the eval's folder."""
    programs = {as_text(app): app for app in apps if options_of(app).runs_user_code}
    read = {file for app in programs.values() for file in Files(evaluation, REPORTS).read_by(app)}
    files = [file for file in sorted(read) if not (file.name.endswith(_NOT_TEXT) or is_log(file.name))]
    found = CaseFinder(evaluation.cases).cases_in(files) if files else {}
    ours = (".ledger.json", ".review.json")
    return {
        relative(file, evaluation.folder): ids
        for file, ids in found.items()
        if not (is_in_output(file) or file.name.endswith(ours))
    }
