"""All that a node is told of a run, and how that becomes an eval in its own copy of the files."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from evalrunner.config import Eval, read_environment, stored_settings
from evalrunner.llm import Gateway
from evalrunner.process import ProcessError, find_python, run_command
from evalrunner.records import Variant
from evalrunner.run.cluster.listing import real
from evalrunner.run.cluster.project_copy import ProjectCopy
from evalrunner.run.executor import Options, private_paths, roots_of
from evalrunner.run.plan import all_graders

_DOLLAR = "EVALRUNNER_DOLLAR"  # a node expands `env` as any run does, which must leave finished values as they are
_INHERITED_PATH = os.environ.get("PYTHONPATH", "")
_IMPORT_PATH = """
import json, os, sys
finders = [module for name, module in sys.modules.items() if name.startswith("__editable__")]
packages = [path for finder in finders for path in getattr(finder, "MAPPING", {}).values()]
print("\\n" + json.dumps(sys.path + [os.path.dirname(path) for path in packages]))
"""


@dataclass(frozen=True)
class RunSpec:
    """Its paths are the driver's."""

    evaluation: Eval  # with only the variants that nodes answer for
    private: frozenset[Path]
    import_path: list[str]
    extra_env: Mapping[str, str]
    budget_usd: float | None
    batching: bool

    def set_up_in(self, copy: ProjectCopy) -> tuple[Eval, Options]:
        """On a node. It also sets the variables that the user's processes inherit there."""
        ours = os.pathsep.join(self.import_path)
        os.environ.update({_DOLLAR: "$"} | _with_path_in(copy, {"PYTHONPATH": ours}, then=_INHERITED_PATH))
        variants = [
            replace(variant, app=variant.app | {"env": _with_path_in(copy, variant.app["env"], then=ours)})
            for variant in self.evaluation.variants
        ]
        roots = [place if (place := copy.place_of(root)).exists() else root for root in roots_of(self.evaluation)]
        path = copy.place_of(self.evaluation.path)
        evaluation = replace(self.evaluation, path=path, variants=variants, import_roots=roots)
        # The originals too, for a node that shares the driver's disk.
        private = self.private | set(map(copy.place_of, self.private))
        return evaluation, Options(extra_env=_with_path_in(copy, self.extra_env), private=private)


def _with_path_in(copy: ProjectCopy, env: Mapping[str, str], then: str = "") -> dict[str, str]:
    """`env` with its PYTHONPATH, if it has one, extended by `then` and turned to the node's copy."""
    if "PYTHONPATH" not in env:
        return dict(env)
    entries = filter(None, f"{env['PYTHONPATH']}{os.pathsep}{then}".split(os.pathsep))
    places = (copy.place_of(e) if os.path.isabs(e) and copy.place_of(e).exists() else e for e in entries)
    return {**env, "PYTHONPATH": os.pathsep.join(map(str, places))}


async def make_run_spec(
    evaluation: Eval, variants: list[Variant], run_folder: Path, root: Path, options: Options, llm: Gateway
) -> RunSpec:
    sent = replace(
        evaluation,
        settings=stored_settings(evaluation),
        variants=[_with_values(variant, evaluation.folder) for variant in variants],
        retired=[],
        import_roots=roots_of(evaluation),
    )
    import_path = [] if options.copy else await _imported_from(root, sent)  # a copy comes with its own, in extra_env
    private = private_paths(evaluation, run_folder.absolute(), options)
    private |= set(map(real, private))
    return RunSpec(sent, private, import_path, dict(options.extra_env), llm.budget.limit, llm.batching)


def _with_values(variant: Variant, folder: Path) -> Variant:
    """Its `env` and `env_file` as they read on the driver."""
    values = read_environment(variant.app, folder)
    env = {name: value.replace("${", f"${{{_DOLLAR}}}{{") for name, value in values.items()}
    return replace(variant, app={key: value for key, value in variant.app.items() if key != "env_file"} | {"env": env})


async def _imported_from(root: Path, evaluation: Eval) -> list[str]:
    """The project's folders on Python's import path. A node's editable install leads to its own, older checkout."""
    apps = [variant.app for variant in evaluation.variants]
    specs = [*apps, *(tool for app in apps for tool in app.get("tools", ())), *all_graders(evaluation)]
    default = evaluation.settings.get("python")
    folders: list[Path] = []
    for named in dict.fromkeys(spec.get("python") or default for spec in specs if spec.keys() & {"function", "run"}):
        argv = [str(find_python(evaluation.folder, named)), "-c", _IMPORT_PATH]
        with suppress(ProcessError, ValueError):  # if it will not start, the node's own check says why
            finished = await run_command(argv, cwd=root, env=os.environ, timeout_s=60)
            folders += map(real, filter(None, json.loads(finished.stdout.rstrip().rpartition("\n")[2])))
    inside = (folder for folder in folders if folder.is_relative_to(root) and folder.is_dir())
    return list(dict.fromkeys(str(folder) for folder in inside if not _is_installed(folder.relative_to(root))))


def _is_installed(folder: Path) -> bool:
    return any(part in ("site-packages", "dist-packages") or part.startswith("python3.") for part in folder.parts)
