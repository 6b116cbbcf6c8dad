"""The only code that starts a process: workers for Python functions, commands, the sandbox and workspaces."""

from evalrunner.process.child import ProcessError
from evalrunner.process.commands import Finished, run_command
from evalrunner.process.interpreters import find_python
from evalrunner.process.project import git_commit, git_root, ignored_paths, project_files
from evalrunner.process.workers import Function, Returned, Signature, Workers

__all__ = [
    "Finished",
    "Function",
    "ProcessError",
    "Returned",
    "Signature",
    "Workers",
    "find_python",
    "git_commit",
    "git_root",
    "ignored_paths",
    "project_files",
    "run_command",
]
