"""A test's assertions as graders.

`llm-rubric` becomes a judge with one claim. An assertion with no built-in equal runs as a `command` grader, through a
shim that follows promptfoo's rules.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from evalrunner.llm.models import plain_name
from evalrunner.promptfoo.assertions import LIMITS, SCRIPTS, Assertion, builtin_grader, read_set
from evalrunner.promptfoo.conversion import (
    JAVASCRIPT_FILES,
    NODE_SHIM,
    PYTHON_SHIM,
    Conversion,
    Entry,
    give_up_on_keys,
    non_empty,
    text_of,
)
from evalrunner.promptfoo.providers import Provider, read_provider
from evalrunner.promptfoo.suite import Test
from evalrunner.records import Json

_CLAUDE_JUDGES = ("claude-sonnet-5-6", "claude-opus-5-6", "claude-fable-5-2")
_OPENAI_JUDGES = ("gpt-6-sol",)  # promptfoo's own choice


def judge(assertion: Assertion, usual: Entry | None, providers: Sequence[Provider], conversion: Conversion) -> Json:
    """`usual` is the test's `options.provider`."""
    entry, findings = assertion.entry, conversion.findings
    tested = {plain_name(provider.app["model"]) for provider in providers if provider.is_model}
    named = entry["provider"] if entry["provider"].is_set else usual
    spec = _named(named, conversion) if named else _default(providers, tested)
    if not named:
        cause = f"the config names no judge for llm-rubric, so it is {spec['model']}"
        findings.note(None, cause, "change the judge's `model` if you prefer another")
    if plain_name(spec["model"]) in tested:
        findings.note(named or entry, f"{spec['model']} judges its own answers, which models favour")
        spec["allow_self"] = True
    if assertion.threshold is not None:
        findings.leave_out(
            entry["threshold"], "`threshold` is not applied: a judge says if a claim holds, not how well"
        )
    claim = assertion.value.strip()
    spec["rubric"] = [f"The output does not meet this: {claim}" if assertion.negate else claim]
    return {"type": "judge"} | spec | ({} if assertion.weight else {"threshold": 0})


def _named(entry: Entry, conversion: Conversion) -> Json:
    if isinstance(entry.value, dict) and "text" in entry.value:
        entry = entry["text"]
    provider = read_provider(next(iter(entry.loaded(conversion.folder)), entry), conversion)
    if not provider.is_model:
        entry.give_up("only a model can be a judge, so the llm-rubric assertions that use this provider are left out")
    spec = dict(provider.app)
    if spec.pop("type") == "openai":
        spec["provider"] = "openai"
    return spec


def _default(providers: Sequence[Provider], tested: set[str]) -> Json:
    """A model that is not under test, from a service for which the user has a key."""
    services = {provider.app["type"] for provider in providers if provider.is_model and "base_url" not in provider.app}
    models = _OPENAI_JUDGES if services == {"openai"} else _CLAUDE_JUDGES
    model = next((model for model in models if model not in tested), models[-1])
    return {"model": model} | ({"provider": "openai"} if services == {"openai"} else {})


_FROM_CONTEXT = re.compile(r"""\bcontext(?:\??\.get\(['"]|\??\.|\[['"])(\w+)""")
_UNPACKED = re.compile(r"\{([\w\s,:]*)\}\s*=\s*context\b(?![.?\[])")  # const {vars, test} = context
_FROM_VARS = re.compile(r"""\bvars['"]?[\])]?(?:\??\.get\(['"]|\??\.|\[['"])(\w+)""")
_NOT_GIVEN = ("test", "provider", "providerResponse", "logProbs", "trace", "metadata")


@dataclass(frozen=True)
class Grading:
    providers: Sequence[Provider]
    conversion: Conversion

    def graders(self, test: Test, values: Json) -> list[Json]:
        """Each has a `name`, which need not be unique yet."""
        threshold = test.fields.get("threshold")
        whole = read_set((threshold or test.entry).holding({}), test.assertions, values, self.conversion)
        if threshold and test.assertions:
            whole = replace(whole, threshold=threshold.expect(float))
        own = test.options.get("transform") or test.options.get("postprocess")
        transforms = [*self.providers[0].transforms, *([own] if own else [])]
        return self._of_set(whole, test, transforms, share=1)

    def _of_set(self, group: Assertion, test: Test, transforms: Sequence[Entry], share: float) -> list[Json]:
        """`share` is what the weights of the members are multiplied by."""
        if group.threshold is not None and group.fits_a_shim:
            return self._of(group, test, transforms, share=1)
        if group.threshold is not None:
            cause = "`threshold` is not applied, since it spans a judge or an assertion that was left out"
            self.conversion.findings.leave_out(group.entry, cause, "each of its other assertions must now pass")
        graders = []
        for member in group.members:
            if member.kind == "assert-set":
                total = sum(inner.weight for inner in member.members) or 1
                graders += self._of_set(member, test, transforms, member.weight / total)
            else:
                graders += self._of(member, test, transforms, share)
        return graders

    def _of(self, assertion: Assertion, test: Test, transforms: Sequence[Entry], share: float) -> list[Json]:
        name = assertion.entry["metric"].expect(str, "") or assertion.type
        weight = assertion.weight if share == 1 else round(assertion.weight * share, 6)
        with self.conversion.findings.collecting():
            spec = self._spec(assertion, test, transforms)
            return [{"type": spec["type"], "name": name} | spec | ({} if weight == 1 else {"weight": weight})]
        return []

    def _spec(self, assertion: Assertion, test: Test, transforms: Sequence[Entry]) -> Json:
        every_transform = [*transforms, *assertion.entry["transform"].items()]
        if assertion.kind == "llm-rubric":
            if every_transform:
                cause = "this transform is not applied for llm-rubric: the judge reads the whole output"
                self.conversion.findings.leave_out(every_transform[0], cause)
            return judge(assertion, test.options.get("provider"), self.providers, self.conversion)
        # A grader of weight 0 must still pass, which an assertion need not.
        is_plain = assertion.weight > 0 and (not every_transform or assertion.kind in LIMITS)
        return (builtin_grader(assertion) if is_plain else None) or self._shim_grader(assertion, transforms)

    def _shim_grader(self, assertion: Assertion, transforms: Sequence[Entry]) -> Json:
        """Code is an argument of its own, to stay readable. So is a file, so that the eval's version covers it."""
        check = self._check(assertion, transforms)
        if all(provider.gives_data for provider in self.providers):
            check["parse"] = True
        elif any(provider.gives_data for provider in self.providers):
            cause = "this assertion gets every output as text, though promptfoo parses some providers' as JSON"
            self.conversion.findings.leave_out(assertion.entry, cause, "import those from a config of their own")
        if assertion.kind == "python" and "transforms" not in check:
            run = [self.conversion.python, self.conversion.shim(PYTHON_SHIM)]
        else:
            run = ["node", self.conversion.shim(NODE_SHIM)]
            if re.search(r'"type": "(not-)?python"|"schema": |\.py"', json.dumps(check)):
                check["python"] = [self.conversion.python, self.conversion.shim(PYTHON_SHIM)]
        run.append(check.pop("type"))
        for key in ("code", "file", "function"):
            run += [f"--{key}", check.pop(key)] if key in check else []
        if check.get("weight"):  # the grader carries it; only 0 means something to the shim
            del check["weight"]
        run += ["--options", json.dumps(check, ensure_ascii=False)] if check else []
        return {"type": "command", "run": run, "output": "json", "verbatim": True}

    def _check(self, assertion: Assertion, transforms: Sequence[Entry]) -> Json:
        check: Json = {"type": assertion.type}
        if assertion.script:
            check |= self._file(assertion.entry["value"], (".py",) if assertion.kind == "python" else JAVASCRIPT_FILES)
        elif assertion.kind in SCRIPTS:
            check |= self._code(assertion.entry.holding(assertion.value))
        elif assertion.kind == "assert-set":
            check["assert"] = [self._check(member, ()) for member in assertion.members]
        elif assertion.kind.endswith("-json") and assertion.value:
            cause = f"this schema is checked by {self.conversion.python}, which needs the jsonschema package"
            self.conversion.findings.note(assertion.entry, cause)
            check["schema"] = assertion.value
        given = {
            "value": None if check.keys() & {"code", "schema"} else assertion.value,
            "threshold": assertion.threshold,
            "weight": None if assertion.weight == 1 else assertion.weight,
            "config": assertion.entry["config"].data() if assertion.kind in SCRIPTS else None,
            "transforms": list(map(self._transform, [*transforms, *assertion.entry["transform"].items()])) or None,
        }
        return check | {key: value for key, value in given.items() if value is not None}

    def _transform(self, entry: Entry) -> Json:
        entry.expect(str)
        return self._file(entry, (".py", *JAVASCRIPT_FILES)) if entry.is_file else self._code(entry)

    def _code(self, entry: Entry) -> Json:
        knows_prompt = all(provider.is_model for provider in self.providers)  # from the trial's messages
        unpacked = re.findall(r"\w+", " ".join(_UNPACKED.findall(entry.value)))
        for name in _FROM_CONTEXT.findall(entry.value) + unpacked:
            if name in _NOT_GIVEN or (name == "prompt" and not knows_prompt):
                entry.give_up(f"this code reads `{name}` from its context, which is not provided")
        give_up_on_keys(entry, _FROM_VARS.findall(entry.value))
        if "\0" in entry.value:
            entry.give_up("this code has a NUL character, which no command can be given")
        return {"code": entry.value}

    def _file(self, entry: Entry, suffixes: Sequence[str]) -> Json:
        path, function = entry.script(self.conversion.folder)
        if path.suffix not in suffixes:
            entry.give_up(f"{path.name} cannot be run here: only {', '.join(suffixes)} files are")
        self._code(entry.holding(text_of(path)))
        return {"file": self.conversion.from_out(path)} | non_empty(function=function)
