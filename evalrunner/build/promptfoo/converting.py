"""A whole config as an eval's settings and cases."""

from evalrunner.build.formats import case_lines, yaml_text
from evalrunner.build.promptfoo.cases import Sample, lift_shared_graders, make_case, number_repeated_ids
from evalrunner.build.promptfoo.entries import Entry
from evalrunner.build.promptfoo.grading import Grading
from evalrunner.build.promptfoo.inputs import plan_inputs
from evalrunner.build.promptfoo.project import Project, slug
from evalrunner.build.promptfoo.prompts import read_prompts
from evalrunner.build.promptfoo.providers import read_providers
from evalrunner.build.promptfoo.suite import read_tests
from evalrunner.build.promptfoo.variables import combinations
from evalrunner.build.promptfoo.variants import app_settings, graded_alike
from evalrunner.records import Json

_CONVERTED = (
    *("description", "prompts", "providers", "targets", "tests"),
    *("defaultTest", "scenarios", "evaluateOptions", "env"),
)
_WITHOUT_EFFECT = (  # on any verdict
    *("$schema", "outputPath", "sharing", "writeLatestResults"),
    *("tags", "metadata", "assertionTemplates", "definitions"),
)
_MOST_CASES_IN_YAML = 1000  # nobody edits more by hand, and JSONL is much quicker to write and to load


def convert(config: Entry, project: Project) -> tuple[Json, list[Json]]:
    findings = project.findings
    findings.leave_out_others(config.fields(), _CONVERTED + _WITHOUT_EFFECT, "the key")
    for name, entry in config["env"].fields().items():
        findings.leave_out(entry, f"the value of {name} is not copied", f"set {name} in the environment")
    providers = graded_alike(read_providers(config, project), project)
    prompts = read_prompts(config, project)
    samples = []
    for test in read_tests(config, {name for prompt in prompts for name in prompt.variables}, project):
        with findings.collecting():
            samples += [Sample(test, values) for values in combinations(test, project)]
    _require(providers, config["providers"], "provider")
    _require(samples, config["tests"], "test")
    inputs = plan_inputs(prompts, providers, samples, project)
    _require(inputs.prompts, config["prompts"], "prompt")
    _require(app := app_settings(inputs.prompts, providers, project), config["providers"], "provider")
    grading, cases = Grading(providers, project), []
    for sample in samples:
        with findings.collecting():
            cases.append(make_case(sample, inputs.of(sample, project), grading, project))
    _require(cases, config["tests"], "test")
    number_repeated_ids(cases)
    graders = lift_shared_graders(cases)
    body = {"cases": [{"file": _case_file(cases, project)}]} | app | {"graders": graders}
    return _heading(config, project) | body | _run_settings(config["evaluateOptions"], project), cases


def _case_file(cases: list[Json], project: Project) -> str:
    if len(cases) > _MOST_CASES_IN_YAML:
        project.files["cases.jsonl"] = case_lines(cases)
        return "cases.jsonl"
    project.files["cases.yaml"] = "\n".join(yaml_text([case]) for case in cases)
    return "cases.yaml"


def _require(found: object, entry: Entry, noun: str) -> None:
    if not found:
        entry.give_up(f"no {noun} could be converted, so nothing was written")


def _heading(config: Entry, project: Project) -> Json:
    description = config["description"].expect(str, "").strip()
    name = slug(description) if len(description) <= 40 else ""
    heading = {"name": name or slug(project.folder.resolve().name) or "imported"}
    return heading | ({"description": description} if description else {})


def _run_settings(options: Entry, project: Project) -> Json:
    known = ("repeat", "maxConcurrency", "timeoutMs", "cache", "showProgressBar")
    project.findings.leave_out_others(options.fields(), known, "the option")
    limits = {
        "concurrency": options["maxConcurrency"].expect(int, 0),
        "timeout_s": options["timeoutMs"].expect(float, 0) / 1000,
    }
    settings = {
        "repeats": options["repeat"].expect(int, 0),
        "limits": {key: value for key, value in limits.items() if value},
    }
    return {key: value for key, value in settings.items() if value}
