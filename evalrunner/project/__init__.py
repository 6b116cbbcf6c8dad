"""The user's project: which files it has, their hashes, its copies, and where Python imports it from.

An eval's version, resuming, reuse, a climb and a cluster all get the project's files from here.
"""

from evalrunner.project.copying import ProjectCopy, Snapshot, Update
from evalrunner.project.imports import find_python, import_path_of, import_roots
from evalrunner.project.listing import (
    files_in,
    git_commit,
    git_origin,
    git_root,
    is_leftover,
    left_out_of_git,
    merged_text,
    named_in_git,
    project_files,
    real,
)
from evalrunner.project.project import Project, app_changes, changed_hashes

__all__ = [
    "Project",
    "ProjectCopy",
    "Snapshot",
    "Update",
    "app_changes",
    "changed_hashes",
    "files_in",
    "find_python",
    "git_commit",
    "git_origin",
    "git_root",
    "import_path_of",
    "import_roots",
    "is_leftover",
    "left_out_of_git",
    "merged_text",
    "named_in_git",
    "project_files",
    "real",
]
