"""What a proposer is told of the app: what it is for, its settings and entry code, and how its answers are graded."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from evalrunner.climb.guards import CaseTexts
from evalrunner.climb.plan import Plan
from evalrunner.project import real
from evalrunner.project.dependencies import SCRIPTS, source_of
from evalrunner.project.user_code import code_files
from evalrunner.records import Json
from evalrunner.schema_files import schema
from evalrunner.store import SECRETS
from evalrunner.store.secrets import map_text
from evalrunner.templates import strings_in

# Only these options are shown. The others may hold a secret or an answer, such as `env`, `value` and `labels`.
_OF_APP = ("type", "function", "run", "args", "answer", "system", "prompt", "tools", "max_tokens", "max_turns")
_OF_GRADER = (
    *("name", "measure_only", "extract", "match", "negate", "case_sensitive", "threshold", "tolerance"),
    *("by", "k", "rubric", "max_calls", "max_s", "max_usd"),
)
LEFT_OUT = "[left out]"
_SHORTEST_TARGET = 20  # characters. A shorter text may stand in the code by chance


def _entry_code(plan: Plan) -> Iterator[tuple[str, str]]:
    """A command may also name data and settings, which are not shown. Nor is a file that holds a grader too."""
    folder, targets = plan.evaluation.folder, plan.targets
    hosts = targets.on_disk(
        {part: f"[the target {part}]" for part in targets.parts if targets.parts[part].file.endswith(".py")}
    )
    for path in map(real, code_files(plan.variant.app, folder)):
        name, source = Path(os.path.relpath(path, targets.base)).as_posix(), source_of(path)
        is_shown_already = name in targets.files or path in plan.references.values()
        is_source = source.startswith("#!") or (source and path.suffix in SCRIPTS)
        if is_source and not is_shown_already and not targets.off_limits.kind_of(path):
            yield name, hosts.get(name, source)


def _grader(spec: Json) -> Json:
    shown = {key: spec[key] for key in _OF_GRADER if spec.get(key)}
    weight = {} if spec.get("weight", 1) == 1 else {"weight": spec["weight"]}
    return shown | weight | {"checks": schema("eval")["$defs"][f"grader_{spec['type']}"]["description"]}


def _described(plan: Plan) -> Json:
    app, settings = plan.variant.app, plan.evaluation.settings
    return {
        "description": settings.description or "",
        "settings": {key: app[key] for key in _OF_APP if app.get(key)},
        "graders": list(map(_grader, settings.graders)),
        "code": dict(_entry_code(plan)) if plan.proposer.get("show_code", True) else {},
    }


def app_text(plan: Plan) -> str:
    """All that `about_app` may show. A case that it quotes cannot be held out."""
    return "\n".join(strings_in(_described(plan)))


def with_targets_named(text: str, targets: Mapping[str, str]) -> str:
    """A target is shown by itself. A copy would be paid for twice, and be out of date after a patch."""
    for name, content in targets.items():
        if content.strip() and (len(content) >= _SHORTEST_TARGET or content.strip() == text.strip()):
            text = text.replace(content.strip(), f"[the target {name}]")
    return text


def about_app(plan: Plan, train: list[str]) -> Json:
    """A text that gives a held-out case away is left out, since the split may be older than the text."""
    cases, shown = plan.evaluation.cases, set(train)
    held_out = CaseTexts([case for case in cases if case.id not in shown], plan.evaluation.settings.graders)

    described = map_text(lambda text: with_targets_named(text, plan.targets.files), _described(plan))
    if held_out.pastes("\n".join(strings_in(described)), ""):  # one search for all, since it is slow with many cases
        described = map_text(lambda text: LEFT_OUT if held_out.pastes(text, "") else text, described)
    about: Json = SECRETS.hide_in(described)
    return about
