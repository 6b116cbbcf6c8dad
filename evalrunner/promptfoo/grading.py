"""A test's assertions as graders.

One that asks a model becomes a judge with one claim, `grounded` or `similar`. Any other with no built-in equal runs
as a `command` grader, through a shim that follows promptfoo's rules.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from evalrunner.errors import Problem
from evalrunner.llm.models import plain_name
from evalrunner.promptfoo.assertions import BY_MODEL, CLAIMS, LIMITS, SCRIPTS, Assertion, builtin_grader, read_set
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
_EMBEDDER = "text-embedding-3-large"  # and its choice where it has OpenAI's key
_OTHER_KINDS = ("embedding", "classification", "moderation")  # of provider, beside `text`


def judge(assertion: Assertion, usual: Entry | None, providers: Sequence[Provider], conversion: Conversion) -> Json:
    """`usual` is the test's `options.provider`."""
    entry, findings = assertion.entry, conversion.findings
    tested = {plain_name(provider.app["model"]) for provider in providers if provider.is_model}
    named = entry["provider"] if entry["provider"].is_set else usual
    named = named and _of_kind(named, "text")
    spec = _named(named, conversion) if named else _default(providers, tested)
    if not named:
        cause = f"the config names no judge for {assertion.kind}, so it is {spec['model']}"
        findings.note(None, cause, "change the judge's `model` if you prefer another")
    if isinstance(spec["model"], str) and plain_name(spec["model"]) in tested:
        findings.note(named or entry, f"{spec['model']} judges its own answers, and models favour their own")
        spec["allow_self"] = True
    if assertion.kind == "context-faithfulness":
        cause = "context-faithfulness became `grounded`, which is a near equivalent: it does not apply to a refusal"
        findings.note(None, cause, "read a few grades before you trust its threshold")
        return {"type": "grounded"} | spec | {"context": "context", "threshold": _threshold(assertion, 0.5)}
    if assertion.kind != "llm-rubric":
        findings.note(None, f"{assertion.kind} became a judge's claim, which is a near equivalent")
    elif assertion.threshold is not None:
        findings.leave_out(
            entry["threshold"], "`threshold` is not applied: a judge says if a claim holds, not how well"
        )
    claim = CLAIMS[assertion.kind].format(assertion.value.strip())
    spec["rubric"] = [f"The output does not meet this: {claim}" if assertion.negate else claim]
    return {"type": "judge"} | spec | ({} if assertion.weight else {"threshold": 0})


def similar(assertion: Assertion, usual: Entry | None, conversion: Conversion) -> Json:
    """With the same model, the cosine and so the verdict are promptfoo's."""
    named = assertion.entry["provider"] if assertion.entry["provider"].is_set else usual
    named = named and _of_kind(named, "embedding")
    if named and re.search(r"embed|similarity|feature-extraction|file://", repr(named.value)):  # else it is a judge
        spec = {key: value for key, value in _named(named, conversion, embeds=True).items() if key != "provider"}
    else:
        spec = {"model": _EMBEDDER}
        cause = f"the config names no embedding model for similar, so it is OpenAI's {_EMBEDDER}"
        conversion.findings.note(None, cause, "if promptfoo ran without OpenAI's key, name the model that it used")
    value = {"value": assertion.value if isinstance(assertion.value, list) else [assertion.value], "match": "any"}
    threshold = _threshold(assertion, 0.75)
    return {"type": "similar", "by": "embedding"} | spec | value | {"threshold": threshold, "verbatim": True}


def _threshold(assertion: Assertion, usual: float) -> float:
    """An assertion of weight 0 always passes."""
    return 0 if not assertion.weight else usual if assertion.threshold is None else assertion.threshold


def _of_kind(entry: Entry, kind: str) -> Entry | None:
    """A grading provider may be given for each kind of model, as in {text: ..., embedding: ...}."""
    if not isinstance(entry.value, dict) or entry.value.keys().isdisjoint(("text", *_OTHER_KINDS)):
        return entry
    return entry.fields().get(kind)


def _named(entry: Entry, conversion: Conversion, embeds: bool = False) -> Json:
    provider = read_provider(next(iter(entry.loaded(conversion.folder)), entry), conversion, embeds)
    if provider.is_marked:
        return {"model": provider.app["type"]}
    if not provider.is_model or "system" in provider.app:
        cause = "only a plain model can grade, and not a service or a script"
        return {"model": conversion.findings.mark(Problem(entry.place, cause, "name one"))}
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
_FIELD = re.compile(r"output((?:\.(?!length\b)[A-Za-z_]\w*|\[\d+\])+)")
_NAME_OF_TEXT = re.compile(r'"([\w-]+)": "')  # in JSON, at any depth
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
            cause = "`threshold` is not applied, since it spans a model's grade or an assertion that was left out"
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
        if assertion.kind in BY_MODEL:
            usual, part = test.options.get("provider"), self._part(every_transform, assertion.kind)
            if assertion.kind == "similar":
                return similar(assertion, usual, self.conversion) | part
            return judge(assertion, usual, self.providers, self.conversion) | part
        # A grader of weight 0 must still pass, which an assertion need not.
        is_plain = assertion.weight > 0 and (not every_transform or assertion.kind in LIMITS)
        return (builtin_grader(assertion) if is_plain else None) or self._shim_grader(assertion, transforms)

    def _part(self, transforms: Sequence[Entry], kind: str) -> Json:
        """A transform that only picks a field of a JSON output is an `extract`. A model's grader can have no other."""
        if not transforms:
            return {}
        path = _FIELD.fullmatch(transforms[0].expect(str).strip())
        if path and len(transforms) == 1 and all(p.gives_data or p.app.get("output") == "$" for p in self.providers):
            return {"extract": f"${path[1]}"}
        cause = f"this transform is not applied for {kind}, which reads the whole output"
        self.conversion.findings.leave_out(transforms[0], cause, "give the grader an `extract`")
        return {}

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
        if assertion.kind in SCRIPTS:
            config = assertion.entry["config"]
            give_up_on_keys(config, _NAME_OF_TEXT.findall(json.dumps(config.data())))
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
