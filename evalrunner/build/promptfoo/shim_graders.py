"""Assertions that run as a `command` grader, through a shim that follows promptfoo's rules."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass

from evalrunner.build.promptfoo.assertions import SCRIPTS, Assertion
from evalrunner.build.promptfoo.entries import JAVASCRIPT_FILES, Entry, text_of
from evalrunner.build.promptfoo.project import NODE_SHIM, PYTHON_SHIM, Project
from evalrunner.build.promptfoo.providers import Provider
from evalrunner.build.promptfoo.secrets import give_up_on_keys
from evalrunner.records import Json

_FROM_CONTEXT = re.compile(r"""\bcontext(?:\??\.get\(['"]|\??\.|\[['"])(\w+)""")
_UNPACKED = re.compile(r"\{([\w\s,:]*)\}\s*=\s*context\b(?![.?\[])")  # const {vars, test} = context
_FROM_VARS = re.compile(r"""\bvars['"]?[\])]?(?:\??\.get\(['"]|\??\.|\[['"])(\w+)""")
_NOT_GIVEN = ("test", "provider", "providerResponse", "logProbs", "trace", "metadata")


@dataclass(frozen=True)
class Shims:
    project: Project
    providers: Sequence[Provider]

    def grader(self, assertion: Assertion, transforms: Sequence[Entry]) -> Json:
        """Code and its file are arguments of their own, so that the one stays readable and the other is hashed."""
        check = self._check(assertion, transforms)
        if all(provider.gives_data for provider in self.providers):
            check["parse"] = True
        elif any(provider.gives_data for provider in self.providers):
            cause = "this assertion gets every output as text, though promptfoo parses some providers' as JSON"
            self.project.findings.leave_out(assertion.entry, cause, "import those from a config of their own")
        if assertion.kind == "python" and "transforms" not in check:
            run = [self.project.python, self.project.shim(PYTHON_SHIM)]
        else:
            run = ["node", self.project.shim(NODE_SHIM)]
            if re.search(r'"type": "(not-)?python"|"schema": |\.py"', json.dumps(check)):
                check["python"] = [self.project.python, self.project.shim(PYTHON_SHIM)]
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
            cause = f"this schema is checked by {self.project.python}, which needs the jsonschema package"
            self.project.findings.note(assertion.entry, cause)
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
        path, function = entry.script(self.project.folder)
        if path.suffix not in suffixes:
            entry.give_up(f"{path.name} cannot be run here: only {', '.join(suffixes)} files are")
        self._code(entry.holding(text_of(path)))
        return {"file": self.project.from_out(path)} | ({"function": function} if function else {})
