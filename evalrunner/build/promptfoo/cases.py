"""Tests as cases."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from evalrunner.build.promptfoo.grading import Grading
from evalrunner.build.promptfoo.nunjucks import js_text
from evalrunner.build.promptfoo.project import Project, slug, unused
from evalrunner.build.promptfoo.suite import Test
from evalrunner.records import Json

_KEYS = ("description", "threshold")
_OPTIONS = (
    *("transform", "postprocess", "provider", "prefix", "suffix"),
    *("disableVarExpansion", "disableDefaultAsserts", "runSerially"),
)
_OPTIONS_OF_JUDGES = ("rubricPrompt", "factuality")  # the test is still the same test without these
_NOT_EMPTY = {"type": "regex", "name": "not-empty", "value": r"\S"}
INCOMPLETE = "partly-imported"


@dataclass(frozen=True)
class Sample:
    """A test with one choice of its variables."""

    test: Test
    values: Json


def make_case(sample: Sample, given: Json, grading: Grading, project: Project) -> Json:
    """`given` holds the case's `input` and `vars`."""
    test, findings = sample.test, project.findings
    before = len(findings.unconverted)
    findings.leave_out_others(test.fields, _KEYS, "a test's")
    findings.leave_out_others(test.options, _OPTIONS + _OPTIONS_OF_JUDGES, "the option")
    lost_settings = len(findings.unconverted) > before
    for key in _OPTIONS_OF_JUDGES:
        if key in test.options:
            findings.leave_out(test.options[key], f"the option `{key}` has no counterpart")
    graders = grading.graders(test, sample.values)
    is_whole = len(findings.unconverted) == before
    is_scored = any(grader.get("weight", 1) for grader in graders)
    case = _name_and_tags(test, is_whole)
    if lost_settings:
        case["retired"] = "promptfoo ran it with settings that were not imported"
    elif not is_scored and not is_whole:
        case["retired"] = "none of its assertions was imported"
    elif not is_scored:
        findings.note(None, "tests with no assertion that counts pass on any answer but a blank")
        graders.append(_NOT_EMPTY)
    return case | given | {"graders": graders}


def _name_and_tags(test: Test, is_whole: bool) -> Json:
    description = js_text(test.fields["description"].value).strip() if "description" in test.fields else ""
    fields = {
        "id": slug(description),
        "reason": description if description != slug(description) else "",
        "tags": _tags(test) + ([] if is_whole else [INCOMPLETE]),
    }
    return {key: value for key, value in fields.items() if value}


def number_repeated_ids(cases: Sequence[Json]) -> None:
    taken = {case["id"] for case in cases if "id" in case}
    seen: Counter[str] = Counter()
    for case in (case for case in cases if "id" in case):
        seen[case["id"]] += 1
        if seen[case["id"]] > 1:
            case["id"] = unused(f"{case['id']}-{seen[case['id']]}", taken)
            taken.add(case["id"])


def lift_shared_graders(cases: Sequence[Json]) -> list[Json]:
    """Takes from the cases the graders that all live ones have, and makes the names unique."""
    live = [case["graders"] for case in cases if "retired" not in case]
    shared = []
    for grader in list(live[0]) if live else []:
        if all(grader in graders for graders in live):
            shared.append(grader)
            for case in (case for case in cases if grader in case["graders"]):
                case["graders"].remove(grader)
    names: set[str] = set()
    shared = _named(shared, names)
    for case in cases:
        if own := _named(case.pop("graders"), set(names)):
            case["graders"] = own
    return shared


def _named(graders: Sequence[Json], taken: set[str]) -> list[Json]:
    named = []
    for grader in graders:
        taken.add(name := unused(grader["name"], taken))
        is_default = name == grader["type"]
        named.append(
            {key: value for key, value in (grader | {"name": name}).items() if key != "name" or not is_default}
        )
    return named


def _tags(test: Test) -> list[str]:
    pairs = ((key, item.value) for key, entry in test.metadata.items() for item in entry.items())
    texts = ((key, js_text(value)) for key, value in pairs if not isinstance(value, dict | list))
    return list(dict.fromkeys(text if key == "tags" else f"{key}:{text}" for key, text in texts if 0 < len(text) <= 60))
