"""What the imports of both review pages share."""

from collections.abc import Iterable
from pathlib import Path

from evalrunner.store.retention import keep_file_out_of_git


def keep_export_out_of_git(export: Path, sources: Iterable[Path]) -> None:
    """An export holds cases and notes. Outside the project, as in Downloads, no .gitignore is written."""
    if export.resolve().is_relative_to(Path.cwd()):
        keep_file_out_of_git(export, sources)
