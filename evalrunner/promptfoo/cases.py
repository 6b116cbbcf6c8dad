"""Tests as cases. A case's input holds the variables that the prompts read."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from evalrunner.errors import Problem, did_you_mean
from evalrunner.promptfoo.conversion import KEY_VARIABLE, Conversion, Entry, Unconvertible, non_empty, slug, unused
from evalrunner.promptfoo.grading import Grading
from evalrunner.promptfoo.prompts import Prompt, fill, js_text, with_affixes
from evalrunner.promptfoo.providers import Provider
from evalrunner.promptfoo.suite import Test
from evalrunner.records import Json
from evalrunner.templates import TemplateError, render, strings_in, template_names

_KEYS = ("description", "threshold")
_OPTIONS = (
    *("transform", "postprocess", "provider", "prefix", "suffix"),
    *("disableVarExpansion", "disableDefaultAsserts", "runSerially"),
)
_OPTIONS_OF_JUDGES = ("rubricPrompt", "factuality")  # without these, a judge may decide in another way
# Without one of these, the case would ask something else or be decided in another way.
_ESSENTIAL_KEYS = ("provider", "providers", "prompts", "providerOutput", "assertScoringFunction", "storeOutputAs")
_ESSENTIAL_OPTIONS = ("transformVars",)
_LONGEST_TAG = 60
_NOT_EMPTY = {"type": "regex", "name": "not-empty", "value": r"\S"}
_INCOMPLETE = "partly-imported"
_LOST_A_CHECK = "an assertion was not imported, so it would pass more easily than in promptfoo"


@dataclass(frozen=True)
class Sample:
    """A test with one choice of its variables."""

    test: Test
    values: Json


def make_case(sample: Sample, given: Json, grading: Grading, conversion: Conversion) -> Json:
    """`given` holds the case's `input` and `vars`."""
    test, findings = sample.test, conversion.findings
    findings.leave_out_others(test.fields, _KEYS, "a test's")
    findings.leave_out_others(test.options, _OPTIONS, "the option")
    findings.pass_over(test.options, ("runSerially",))
    lost_settings = test.fields.keys() & _ESSENTIAL_KEYS or test.options.keys() & _ESSENTIAL_OPTIONS
    listed, given_up = len(findings.unconverted), findings.given_up
    graders = grading.graders(test, sample.values)
    lost_a_check = findings.given_up > given_up
    lost_options = test.options.keys() & _OPTIONS_OF_JUDGES
    is_whole = len(findings.unconverted) == listed and not lost_settings and not lost_options
    is_scored = any(grader.get("weight", 1) for grader in graders)
    case = _name_and_tags(test, is_whole, conversion)
    if lost_settings:
        case["retired"] = "promptfoo ran it with settings that were not imported"
    elif lost_a_check:
        case["retired"] = _LOST_A_CHECK if is_scored else "none of its assertions was imported"
    elif not is_scored:
        findings.note(None, "a test with no assertion, or only ones of weight 0, passes unless the answer is blank")
        graders.append(_NOT_EMPTY)
    if any(grader["type"] == "grounded" for grader in graders):  # a judge's `context` names a column
        given = given | {"vars": given.get("vars", {}) | {"context": sample.values["context"]}}
    return case | given | {"graders": graders}


def _name_and_tags(test: Test, is_whole: bool, conversion: Conversion) -> Json:
    description = js_text(test.fields["description"].value).strip() if "description" in test.fields else ""
    reason = description if description != slug(description) else ""
    tags = as_tags(test.metadata, conversion) + ([] if is_whole else [_INCOMPLETE])
    return non_empty(id=slug(description), reason=reason, tags=tags)


def mark_lost_checks(cases: Sequence[Json], tests: Entry, conversion: Conversion) -> list[Json]:
    """If lost checks have retired every case, one marked grader stops the eval in their place: it is less to edit."""
    weakened = [case for case in cases if case.get("retired") == _LOST_A_CHECK]
    if not weakened or any("retired" not in case for case in cases):
        return []
    for case in weakened:
        del case["retired"]
    cause = "every case lost an assertion, and would pass more easily than in promptfoo"
    return [{"type": conversion.findings.mark(Problem(tests.place, cause, "write the graders that are missing"))}]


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
        named.append(grader | {"name": name})
        if name == grader["type"]:  # the default
            del named[-1]["name"]
    return named


def as_tags(metadata: dict[str, Entry], conversion: Conversion) -> list[str]:
    tags = []
    for key, item in ((key, item) for key, entry in metadata.items() for item in entry.items()):
        if KEY_VARIABLE.search(key):
            conversion.findings.note(None, f"`{key}` is not a tag, since keys are never copied")
        elif isinstance(item.value, dict | list) or len(text := js_text(item.value)) > _LONGEST_TAG:
            conversion.findings.note(None, f"`{key}` is not copied where it is too long to be a tag, or is not text")
        elif text:
            tags.append(text if key == "tags" else f"{key}:{text}")
    return list(dict.fromkeys(tags))


class WholeInput(Prompt):
    """A prompt of several turns. No app has a template for those, so each case holds its own messages."""

    @cached_property
    def template(self) -> str:
        return "{{ input }}"


@dataclass(frozen=True)
class Inputs:
    prompts: list[Prompt]
    providers: Sequence[Provider]

    @cached_property
    def _names(self) -> frozenset[str]:
        return frozenset().union(*[p.variables for p in self.prompts], *[p.variables for p in self.providers])

    @cached_property
    def _may_read_any(self) -> bool:
        """Code is given every variable, and there is no telling which it reads."""
        return any(p.is_script or p.is_marked for p in self.providers) or any(p.mark for p in self.prompts)

    def of(self, sample: Sample, conversion: Conversion) -> Json:
        values = sample.values
        if isinstance(self.prompts[0], WholeInput):
            return {"input": self.prompts[0].filled(values)} | non_empty(vars=values)
        given = {name: value for name, value in values.items() if self._may_read_any or name in self._names}
        others = {name: value for name, value in values.items() if name not in given}
        missing = self._names - given.keys()
        if missing and (any(p.variables & missing for p in self.providers) or not self._renders(given)):
            given |= dict.fromkeys(sorted(missing), "")  # as promptfoo prints them
        for prompt in (prompt for prompt in self.prompts if not prompt.mark):
            _compare(prompt, given, conversion)
        return {"input": given} | non_empty(vars=others)

    def _renders(self, given: Json) -> bool:
        try:
            for text in strings_in([prompt.template for prompt in self.prompts if not prompt.mark]):
                render(text, {"input": given})
        except TemplateError:
            return False
        return True


def plan_inputs(
    prompts: Sequence[Prompt], providers: Sequence[Provider], samples: Sequence[Sample], conversion: Conversion
) -> Inputs:
    prefix, suffix = (_affix(key, samples) for key in ("prefix", "suffix"))
    usable: list[Prompt] = []
    is_alone = len(prompts) == 1 and not any(provider.variables for provider in providers)
    for prompt in prompts:
        try:
            usable.append(prompt if prompt.mark else _usable(with_affixes(prompt, prefix, suffix), is_alone, samples))
        except Unconvertible as error:
            usable.append(prompt.marked(error, conversion))
        if usable[-1].mark and (prefix or suffix):
            conversion.findings.leave_out(prompt.entry, "the tests' `prefix` and `suffix` must be added to this prompt")
    present = {name: None for sample in samples for name in sample.values}
    for prompt in usable if samples else ():
        for name in sorted(prompt.variables - present.keys()):
            conversion.findings.note(
                prompt.entry, f"no test sets `{name}`, so it is empty", did_you_mean(name, present)
            )
    return Inputs(usable, providers)


def _affix(key: str, samples: Sequence[Sample]) -> str:
    """The template that all tests put before or after the prompt. If they differ, it is a variable of each."""
    entries = [sample.test.options.get(key) for sample in samples]
    texts = {entry.expect(str) if entry else "" for entry in entries}
    if len(texts) <= 1:
        return "".join(texts)
    for sample, entry in zip(samples, entries, strict=True):
        sample.values[f"prompt_{key}"] = fill(entry, sample.values) if entry else ""
    return f"{{{{ prompt_{key} }}}}"


def _usable(prompt: Prompt, is_alone: bool, samples: Sequence[Sample]) -> Prompt:
    is_text = isinstance(prompt.entry.value, str)
    if is_text and re.fullmatch(r'(?s)\s*\{\s*".*\}\s*', prompt.entry.value):
        prompt.entry.give_up("a prompt that is a JSON object is not converted", "make it text, or a list of messages")
    filled = [prompt.filled(sample.values) for sample in samples]
    if not prompt.is_one_turn or (is_text and not all(isinstance(text, str) for text in filled)):
        if not is_alone:
            cause = "a prompt that makes several messages for each case cannot run beside other prompts"
            prompt.entry.give_up(cause, "import it from a config of its own")
        return WholeInput(prompt.name, prompt.entry, prompt.label)
    try:
        for text in strings_in(prompt.template):
            template_names(text)
    except TemplateError as error:
        prompt.entry.give_up(f"this prompt's template is not supported: {error}")
    return prompt


def _compare(prompt: Prompt, given: Json, conversion: Conversion) -> None:
    """The prompt must read the same in both tools, spaces in JSON aside."""
    for theirs, ours in zip(strings_in(prompt.entry.value), strings_in(prompt.template), strict=True):
        try:
            text = render(ours, {"input": given})
        except TemplateError as error:
            prompt.entry.give_up(f"the tests for which this prompt cannot be filled in are left out: {error}")
        if text.replace(" ", "") != fill(prompt.entry.holding(theirs), given).replace(" ", ""):
            cause = "this prompt prints a list, a mapping or a number as JSON, unlike promptfoo"
            conversion.findings.leave_out(prompt.entry, cause, "use `| join(',')` for promptfoo's form of a list")
