"""What the apps and graders of one run share."""

from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path

from evalrunner.llm import Gateway
from evalrunner.process import Function, Workers, WorkspaceSpec
from evalrunner.records import Case, Json, Variant
from evalrunner.settings import Settings


@dataclass(frozen=True)
class RunContext:
    folder: Path  # the eval's
    run_folder: Path
    settings: Settings
    variants: Sequence[Variant]
    llm: Gateway
    workers: Workers
    extra_env: Mapping[str, str]  # for the user's processes
    private: frozenset[Path]  # never shown in a sandbox
    resources: AsyncExitStack  # closed when the run ends

    @property
    def timeout_s(self) -> float:
        return float(self.settings.limits.timeout_s)

    def function(self, spec: Json, app: Json, env: Mapping[str, str]) -> Function:
        """The function that `spec` names, set up as `app` says."""
        python = spec.get("python") or self.settings.python
        return Function(spec["function"], self.folder, python, self.folder / app.get("cwd", "."), tuple(env.items()))

    def has_workspace(self, case: Case) -> bool:
        return self.settings.workspace is not None or case.workspace is not None

    def workspace_of(self, case: Case) -> WorkspaceSpec | None:
        return WorkspaceSpec.of(self.settings.shared_workspace, case.workspace, self.folder, self.private)
