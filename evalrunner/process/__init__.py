"""The only code that starts a process: workers for Python functions, commands, the sandbox and workspaces."""

from evalrunner.process.commands import Finished, ProcessError, run_command, shortened, user_environment
from evalrunner.process.pool import Spares
from evalrunner.process.sandbox import hint_for, run_sandboxed, scratch_folder
from evalrunner.process.tools import BUILTIN_TOOLS, Builtin
from evalrunner.process.workers import Function, Returned, Signature, Workers
from evalrunner.process.workspace import Workspace, WorkspaceSpec, check_sandbox, missing_in_sandbox, open_workspace

__all__ = [
    "BUILTIN_TOOLS",
    "Builtin",
    "Finished",
    "Function",
    "ProcessError",
    "Returned",
    "Signature",
    "Spares",
    "Workers",
    "Workspace",
    "WorkspaceSpec",
    "check_sandbox",
    "hint_for",
    "missing_in_sandbox",
    "open_workspace",
    "run_command",
    "run_sandboxed",
    "scratch_folder",
    "shortened",
    "user_environment",
]
