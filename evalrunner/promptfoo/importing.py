"""One import, from the config's path to the eval's settings, variants, cases and files."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from evalrunner.authoring.files import case_lines, settings_text, yaml_text
from evalrunner.cases.rows import Place
from evalrunner.config import load_eval
from evalrunner.documents.validation import STILL_TO_WRITE, TODO
from evalrunner.errors import InputError, Problem
from evalrunner.promptfoo.cases import (
    Sample,
    as_tags,
    lift_shared_graders,
    make_case,
    mark_lost_checks,
    number_repeated_ids,
    plan_inputs,
)
from evalrunner.promptfoo.conversion import CODE_FILES, Conversion, Entry, non_empty, slug
from evalrunner.promptfoo.grading import Grading
from evalrunner.promptfoo.prompts import Prompt, read_prompts
from evalrunner.promptfoo.providers import Provider, app_for, read_providers
from evalrunner.promptfoo.suite import combinations, read_tests
from evalrunner.records import Json
from evalrunner.store import write_file
from evalrunner.store.key_forms import SHORTEST


def _runnable(providers: Sequence[Provider], conversion: Conversion) -> list[Provider]:
    """Leaves out providers marked TODO, which would stop the others from running, unless all are marked."""
    first, *others = [provider for provider in providers if not provider.is_marked] or providers
    alike = [first]
    for provider in others:  # graders cannot tell variants apart, so all must transform their output in one way
        if [step.value for step in provider.transforms] == [step.value for step in first.transforms]:
            alike.append(provider)
        else:
            cause = "this provider is left out: its output is not transformed as the first provider's is"
            conversion.findings.leave_out(provider.entry, cause, "import it from a config of its own")
    return alike


def app_settings(prompts: Sequence[Prompt], providers: Sequence[Provider], conversion: Conversion) -> Json:
    """Empty if no provider can take any prompt."""
    models = _only_models_differ(providers)
    apps = {}
    for provider in providers[:1] if models else providers:
        is_named = not models and len(providers) > 1
        for prompt in filter(provider.takes, prompts):
            parts = [prompt.name if len(prompts) > 1 else "", provider.name if is_named else ""]
            with conversion.findings.collecting():
                name = "-".join(filter(None, parts)) or provider.name
                app = app_for(provider, prompt, name, conversion)
                apps[name] = {key: value for key, value in app.items() if key != "model" or not models}
        if not any(map(provider.takes, prompts)):
            conversion.findings.leave_out(provider.entry, "this provider is left out: none of its `prompts` is known")
    return _factored(apps) | non_empty(models=models) if apps else {}


def _only_models_differ(providers: Sequence[Provider]) -> list[str]:
    """The providers' models, if they differ in nothing else. Otherwise it is empty."""
    models = [provider.app.get("model", "") for provider in providers]
    rests = [(provider.app | {"model": ""}, provider.entry["prompts"].value) for provider in providers]
    return models if all(models) and len(set(models)) == len(models) and rests.count(rests[0]) == len(rests) else []


def _factored(apps: dict[str, Json]) -> Json:
    """What all apps of the first one's type have in common is written once."""
    first = next(iter(apps.values()))
    if len(apps) == 1:
        return {"app": first}
    family = ("claude", "openai") if first["type"] in ("claude", "openai") else (first["type"],)
    kin = [app for app in apps.values() if app["type"] in family]
    shared = {"type": first["type"]} | {
        key: value for key, value in first.items() if all(app.get(key) == value for app in kin)
    }

    def own(app: Json) -> Json:
        inherits = app["type"] == first["type"]
        return {key: value for key, value in app.items() if not inherits or shared.get(key) != value}

    return {"app": shared, "variants": {name: own(app) for name, app in apps.items()}}


_CONVERTED = (
    *("description", "prompts", "providers", "targets", "tests", "defaultTest", "scenarios"),
    *("evaluateOptions", "env", "tags", "$schema", "assertionTemplates", "definitions"),
)
_HARMLESS = ("outputPath", "sharing", "writeLatestResults", "metadata")
_MOST_CASES_IN_YAML = 1000  # nobody edits more by hand, and JSONL is much quicker to write and to load


def convert(config: Entry, conversion: Conversion) -> tuple[Json, list[Json]]:
    findings = conversion.findings
    if not config["tests"].value and not config["scenarios"].value:
        _decline(config)
    findings.leave_out_others(config.fields(), _CONVERTED + _HARMLESS, "the key")
    findings.pass_over(config.fields(), _HARMLESS)
    for name, entry in config["env"].fields().items():
        findings.leave_out(entry, f"the value of {name} is not copied", f"set {name} in the environment")
    providers = read_providers(config, conversion)
    prompts = read_prompts(config, conversion)
    samples = []
    for test in read_tests(config, {name for prompt in prompts for name in prompt.variables}, conversion):
        with findings.collecting():
            samples += [Sample(test, values) for values in combinations(test, conversion)]
    _require(providers, config["providers"], "provider")
    _require(prompts, config["prompts"], "prompt")
    providers = _runnable(providers, conversion)
    inputs = plan_inputs(prompts, providers, samples, conversion)
    _require(app := app_settings(inputs.prompts, providers, conversion), config["providers"], "provider")
    grading, cases = Grading(providers, conversion), []
    for sample in samples:
        with findings.collecting():
            cases.append(make_case(sample, inputs.of(sample, conversion), grading, conversion))
    if tags := as_tags(config["tags"].fields(), conversion):
        cases = [case | {"tags": list(dict.fromkeys(tags + case.get("tags", [])))} for case in cases]
    number_repeated_ids(cases)
    marks = mark_lost_checks(cases, config["tests"], conversion)
    graders = lift_shared_graders(cases) + marks
    body = {"cases": [{"file": _case_file(cases, config, conversion)}]} | app | {"graders": graders}
    return _heading(config, conversion) | body | _run_settings(config["evaluateOptions"], conversion), cases


def _decline(config: Entry) -> NoReturn:
    if config["redteam"].is_set:
        config.refuse("the config has no `tests`", "import the redteam.yaml that `promptfoo redteam generate` writes")
    if config["providers"].value or config["targets"].value:
        config.refuse("the config has no `tests`", "add them, or `tests: file://PATH` if you pass promptfoo --tests")
    config.refuse("the config has no `providers` or `tests`", "name a promptfoo config, such as promptfooconfig.yaml")


def _case_file(cases: list[Json], config: Entry, conversion: Conversion) -> str | Json:
    if not cases:
        cause = "no test could be converted"
        fix = "fix what is listed about them and import again, which also converts their assertions and `defaultTest`"
        return conversion.findings.mark(Problem(config["tests"].place, cause, fix))
    if len(cases) > _MOST_CASES_IN_YAML:
        conversion.files["cases.jsonl"] = case_lines(cases)
        return "cases.jsonl"
    conversion.files["cases.yaml"] = "\n".join(yaml_text([case]) for case in cases)
    return "cases.yaml"


def _require(found: object, entry: Entry, noun: str) -> None:
    if not found:
        entry.give_up(f"no {noun} could be converted, so nothing was written")


def _heading(config: Entry, conversion: Conversion) -> Json:
    description = config["description"].expect(str, "").strip()
    name = slug(description) if len(description) <= 40 else ""
    return non_empty(name=name or slug(conversion.folder.resolve().name) or "imported", description=description)


def _run_settings(options: Entry, conversion: Conversion) -> Json:
    known, harmless = ("repeat", "maxConcurrency", "timeoutMs"), ("cache", "showProgressBar")
    conversion.findings.leave_out_others(options.fields(), known + harmless, "the option")
    conversion.findings.pass_over(options.fields(), harmless)
    concurrency, timeout_ms = options["maxConcurrency"].expect(int, 0), options["timeoutMs"].expect(float, 0)
    limits = non_empty(concurrency=concurrency, timeout_s=timeout_ms / 1000)
    return non_empty(repeats=options["repeat"].expect(int, 0), limits=limits)


EVAL_FILE = "eval.yaml"
_UNSET_VARIABLE = re.compile(r"the environment variable \w+ is not set")


@dataclass(frozen=True)
class ImportedEval:
    path: Path
    cases: int
    unconverted: list[Problem]
    notes: list[Problem]


def import_config(path: Path, out: Path) -> ImportedEval:
    """Writes the eval into `out`. An InputError means that nothing was written."""
    if path.suffix in CODE_FILES:
        raise InputError(Problem(str(path), "a config that is a program is not run", "save its object as JSON or YAML"))
    conversion = Conversion(path.parent, out)
    findings, converted = conversion.findings, None
    with findings.collecting():
        converted = convert(Entry.of_file(path), conversion)
    if findings.errors or not converted:
        raise InputError(*_in_order(findings.errors or findings.unconverted))
    settings, cases = converted
    conversion.files[EVAL_FILE] = _header(path, _in_order(findings.unconverted)) + settings_text(settings)
    _blank_keys(conversion)
    _write(conversion)
    _try_loading(conversion)
    return ImportedEval(out / EVAL_FILE, len(cases), _in_order(findings.unconverted), _in_order(findings.notes))


def _in_order(problems: Iterable[Problem]) -> list[Problem]:
    return sorted(dict.fromkeys(problems), key=lambda problem: Place.parse(problem.place))


def _header(path: Path, unconverted: list[Problem]) -> str:
    lines = [f"Imported from {path.name}." + (" Not converted:" if unconverted else "")]
    lines += [f"  {os.path.basename(problem.place)}: {problem.cause}" for problem in unconverted]
    return "".join("# " + "".join(c if c.isprintable() else " " for c in line) + "\n" for line in lines)


def _blank_keys(conversion: Conversion) -> None:
    """A key may have been pasted into a prompt or a test as well."""
    for key, variable in conversion.keys.items():
        for name, text in conversion.files.items():
            if len(key) >= SHORTEST and re.search(r"\d", key) and key in text:  # not a word such as "not-needed"
                conversion.files[name] = text.replace(key, f"REMOVED_{variable}")
                cause = f"the key for {variable} is also in this file's text, where it became REMOVED_{variable}"
                conversion.findings.unconverted.append(Problem(str(conversion.out / name), cause))


def _write(conversion: Conversion) -> None:
    paths = {conversion.out / name: text for name, text in conversion.files.items()}
    if taken := [path for path in paths if os.path.lexists(path)]:
        raise InputError(
            *(Problem(str(path), "this file already exists", "choose another --out, or move it") for path in taken)
        )
    for path, text in paths.items():
        write_file(path, text)


def _try_loading(conversion: Conversion) -> None:
    try:
        load_eval(conversion.out / EVAL_FILE)
    except InputError as error:
        for problem in error.problems:
            if STILL_TO_WRITE in problem.cause:  # its cause is listed already
                problem = Problem(problem.place, f"the eval cannot run until this {TODO} is replaced")
                conversion.findings.notes.append(problem)
                continue
            is_a_reminder = _UNSET_VARIABLE.fullmatch(problem.cause)
            (conversion.findings.notes if is_a_reminder else conversion.findings.unconverted).append(problem)
