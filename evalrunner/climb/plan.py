"""hillclimb.yaml, read and checked."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from evalrunner.apps import options_of
from evalrunner.climb.goal import EvalGates, Goal
from evalrunner.climb.parts import find_part
from evalrunner.climb.records import Candidate, Rules
from evalrunner.climb.settings import EvalFile, alternatives, read_space, read_start
from evalrunner.climb.targets import OffLimits, PartSpec, PathSpec, Targets, read_references, read_targets
from evalrunner.config import Eval, load_eval
from evalrunner.documents import Document, load_document
from evalrunner.errors import InputError, Problem
from evalrunner.graders.metrics import Catalog
from evalrunner.project import git_root, real
from evalrunner.records import Case, Json, Variant


@dataclass(frozen=True, kw_only=True)
class Plan:
    path: Path  # absolute, through no link
    document: Document
    evaluation: Eval  # the user's own, with every variant
    variant: Variant  # the one that is climbed
    approve: str  # which patches a person must approve: always, code or never
    eval_file: EvalFile
    root: Path
    rules: Rules
    targets: Targets
    references: dict[str, Path]

    @property
    def proposer(self) -> Json:
        """Empty if no file is a target."""
        return dict(self.document.data["proposer"]) if self.rules.has_proposer else {}

    @property
    def runs_code(self) -> bool:
        """Whether the app is the user's own program, or calls it, and so may read any file."""
        return options_of(self.variant.app).runs_user_code

    def with_parts_of(self, candidate: Candidate) -> EvalFile:
        """The eval's file with the candidate's prompts in it, and still the baseline's settings."""
        for name in filter(self.is_eval, self.targets.hosts):
            return replace(self.eval_file, text=self.targets.on_disk(candidate.files)[name])
        return self.eval_file

    def is_eval(self, name: str) -> bool:
        return self.targets.base / name == real(self.evaluation.path)

    def reference_text(self) -> str:
        """Whatever can be read in the references, however large they are: a command proposer gets them all."""
        return "\n".join(path.read_bytes().decode(errors="replace") for path in self.references.values())

    def cases(self, ids: list[str]) -> list[Case]:
        wanted = set(ids)
        return [case for case in self.evaluation.cases if case.id in wanted]


def load_plan(path: Path) -> Plan:
    document = load_document(path, "hillclimb")
    data, folder = document.data, real(path.parent)
    evaluation = _load_eval(document, path.parent / data["eval"])
    variant, start = read_start(document, evaluation)
    files = [_file_target(t, document.place("targets", n)) for n, t in enumerate(data["targets"]) if "file" in t]
    written = enumerate(data.get("proposer", {}).get("references", ()) if files else ())
    references = [PathSpec(text, document.place("proposer", "references", n)) for n, text in written]
    problems: list[Problem] = []
    targets = read_targets(files, folder, OffLimits.of(evaluation, path), problems)
    plan = Plan(
        path=folder / path.name,
        document=document,
        evaluation=evaluation,
        variant=variant,
        approve=data["approve"],
        eval_file=EvalFile.of(evaluation, variant.name, start),
        root=real(
            folder / data["root"] if "root" in data else git_root(evaluation.folder) or _common_folder(evaluation)
        ),
        rules=_rules(data, evaluation, start, _goal(document, evaluation, problems), has_proposer=bool(files)),
        targets=targets,
        references=read_references(references, folder, targets, problems),
    )
    if problems := problems or [*_problems(plan, files)]:
        raise InputError(*problems)
    return plan


def _common_folder(evaluation: Eval) -> str:
    return os.path.commonpath([file.parent for file in evaluation.config_files])


def _file_target(target: Json, place: str) -> PathSpec:
    if "key" in target and "symbol" in target:
        raise InputError(Problem(place, "a target has both `key` and `symbol`", "give each part a target of its own"))
    option = next((option for option in ("key", "symbol") if option in target), None)
    return PartSpec(target["file"], place, option, target[option]) if option else PathSpec(target["file"], place)


def _load_eval(document: Document, path: Path) -> Eval:
    if not os.path.isfile(path):
        fix = "paths start from this file's folder"
        raise InputError(Problem(document.place("eval"), f'there is no file "{document.data["eval"]}"', fix))
    is_direct = Path(os.path.abspath(path.parent)) == real(path.parent)
    return load_eval(Path(os.path.normpath(path)) if is_direct else real(path.parent) / path.name)


def _goal(document: Document, evaluation: Eval, problems: list[Problem]) -> Goal:
    catalog, data = Catalog(evaluation.settings.graders, evaluation.cases), document.data
    metric, floors = None, {}
    if (name := data["objective"].get("maximize", "score")) != "score":
        place = document.place("objective", "maximize")
        if (metric := catalog.find(name)) is None:
            problems.append(Problem(place, *catalog.unknown(name)))
        elif metric.lower_is_better:
            problems.append(Problem(place, f'less is better for "{name}"', "report 1 minus it too, and maximize that"))
    for name, limit in data["guardrails"].get("metrics", {}).items():
        place = document.place("guardrails", "metrics", name)
        if (guarded := catalog.find(name)) is None:
            problems.append(Problem(place, *catalog.unknown(name)))
        elif fault := catalog.fault_of_limit(guarded, limit):
            problems.append(Problem(place, *fault))
        else:
            floors[guarded] = limit
    return Goal(metric, floors, catalog)


def with_objective(rules: Rules, objective: Json) -> Rules:
    """`objective` is as in hillclimb.yaml."""
    margin = objective["tolerance" if "minimize" in objective else "min_gain"]
    confidence = objective.get("confidence", rules.confidence)
    return replace(rules, objective=objective.get("minimize", "score"), margin=margin, confidence=confidence)


def _rules(data: Json, evaluation: Eval, start: Candidate, goal: Goal, *, has_proposer: bool) -> Rules:
    settings = evaluation.settings
    rules = Rules(
        goal=goal,
        guardrails={kind: limit for kind, limit in data["guardrails"].items() if kind in ("cost", "latency")},
        gates=EvalGates(settings.gates.as_json(), evaluation.cases, goal.catalog, settings.repeats),
        start=start,
        space=read_space(data["targets"], start, settings.prices),
        has_proposer=has_proposer,
        rounds=data["rounds"],
        repeats=settings.repeats,
        seed=data["split"]["seed"],
        budget_usd=data.get("budget_usd", None if "max_trials" in data else settings.limits.budget_usd),
        max_trials=data.get("max_trials"),
    )
    return with_objective(rules, data["objective"])


def _problems(plan: Plan, files: list[PathSpec]) -> Iterator[Problem]:
    place, app = plan.document.place, options_of(plan.variant.app)
    paths, read_by_app = plan.targets.paths, set(map(real, [*plan.evaluation.app_files, plan.evaluation.path]))
    for part in (part for part in plan.targets.parts.values() if plan.is_eval(part.file)):
        if not plan.eval_file.is_apps_text(find_part(part, plan.eval_file.text).steps):
            cause = f'"{part.name}" of {part.file} is not a text that the climbed app is given'
            fix = "name its `system`, its `prompt`, one of its `args` or a tool's `description`"
            yield Problem(place("targets"), cause, f"{fix}, under the variant if that sets its own")
    if app.is_recording or (files and not (app.is_model or app.is_local_program)):
        cause = f"the eval's {app.type} app would never see a candidate's changes"
        yield Problem(place("targets"), cause, "climb an eval whose app is claude, openai, python or command")
    elif files and not plan.runs_code and read_by_app.isdisjoint(paths):
        fix = f"use it in the eval, as in `system: {{file: {files[0].text}}}`"
        yield Problem(files[0].place, "the app reads none of the target files, so a patch could change nothing", fix)
    if files and "proposer" not in plan.document.data:
        yield Problem(files[0].place, "a file target needs a proposer", "add `proposer: {type: claude, model: NAME}`")
    if not files and not any(alternatives(plan.rules)):
        yield Problem(place("targets"), "the targets offer nothing but the baseline", "add other values, or a file")
    if not plan.root.is_dir():
        yield Problem(place("root"), f"there is no folder {plan.root}", "name the project's top folder")
    for path in [path for path in (*plan.evaluation.config_files, *paths) if not path.is_relative_to(plan.root)][:1]:
        yield Problem(place("root"), f"{path} is outside the root, {plan.root}", "set `root` to a folder that holds it")
