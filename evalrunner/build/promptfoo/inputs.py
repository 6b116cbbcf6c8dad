"""What the app is given. A case's input holds the variables that the prompts read; the rest are its `vars`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from evalrunner.build.promptfoo.cases import Sample
from evalrunner.build.promptfoo.nunjucks import fill
from evalrunner.build.promptfoo.project import Project
from evalrunner.build.promptfoo.prompts import Prompt, with_affixes
from evalrunner.build.promptfoo.providers import Provider
from evalrunner.config import TemplateError, render, template_names
from evalrunner.config.templates import strings_in
from evalrunner.errors import did_you_mean
from evalrunner.records import Json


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

    def of(self, sample: Sample, project: Project) -> Json:
        values = sample.values
        if isinstance(self.prompts[0], WholeInput):
            return {"input": self.prompts[0].filled(values)} | ({"vars": values} if values else {})
        sees_all = any(provider.is_script for provider in self.providers)
        given = {name: value for name, value in values.items() if sees_all or name in self._names}
        others = {name: value for name, value in values.items() if name not in given}
        missing = self._names - given.keys()
        if missing and (any(p.variables & missing for p in self.providers) or not self._renders(given)):
            given |= dict.fromkeys(sorted(missing), "")  # as promptfoo prints them
        for prompt in self.prompts:
            _compare(prompt, given, project)
        return {"input": given} | ({"vars": others} if others else {})

    def _renders(self, given: Json) -> bool:
        try:
            for text in strings_in([prompt.template for prompt in self.prompts]):
                render(text, {"input": given})
        except TemplateError:
            return False
        return True


def plan_inputs(
    prompts: Sequence[Prompt], providers: Sequence[Provider], samples: Sequence[Sample], project: Project
) -> Inputs:
    prefix, suffix = (_affix(key, samples) for key in ("prefix", "suffix"))
    usable: list[Prompt] = []
    for prompt in prompts:
        with project.findings.collecting():
            is_alone = len(prompts) == 1 and not any(provider.variables for provider in providers)
            usable.append(_usable(with_affixes(prompt, prefix, suffix), is_alone, samples))
    present = {name: None for sample in samples for name in sample.values}
    for prompt in usable:
        for name in sorted(prompt.variables - present.keys()):
            project.findings.note(prompt.entry, f"no test sets `{name}`, so it is empty", did_you_mean(name, present))
    return Inputs(usable, providers)


def _affix(key: str, samples: Sequence[Sample]) -> str:
    """The template that all tests put before or after the prompt. If they differ, it is a variable of each."""
    entries = [sample.test.options.get(key) for sample in samples]
    texts = {entry.expect(str) if entry else "" for entry in entries}
    if len(texts) == 1:
        return str(texts.pop())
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


def _compare(prompt: Prompt, given: Json, project: Project) -> None:
    """The prompt must read the same in both tools, spaces in JSON aside."""
    for theirs, ours in zip(strings_in(prompt.entry.value), strings_in(prompt.template), strict=True):
        try:
            text = render(ours, {"input": given})
        except TemplateError as error:
            prompt.entry.give_up(f"the tests for which this prompt cannot be filled in are left out: {error}")
        if text.replace(" ", "") != fill(prompt.entry.holding(theirs), given).replace(" ", ""):
            cause = "this prompt prints a list, a mapping or a number as JSON, unlike promptfoo"
            project.findings.leave_out(prompt.entry, cause, "use `| join(',')` for promptfoo's form of a list")
