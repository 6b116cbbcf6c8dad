"""The `command` proposer: any agent or script, in a folder that holds only the targets and the references."""

import json
import os
import re
import shutil
from dataclasses import replace
from pathlib import Path

from evalrunner.apps.claude_code import denied_calls, parse_claude_code
from evalrunner.climb.plan import Plan
from evalrunner.climb.proposers import Answer, Briefing, FindFlaw
from evalrunner.climb.targets import text_of
from evalrunner.errors import InputError
from evalrunner.failures.sorting import read_findings
from evalrunner.llm import Caller
from evalrunner.process import (
    Finished,
    ProcessError,
    WorkspaceSpec,
    check_sandbox,
    hint_for,
    run_command,
    run_sandboxed,
)
from evalrunner.process.sandbox import scratch_folder
from evalrunner.process.trees import walk
from evalrunner.project import find_python, is_leftover, real
from evalrunner.project.environment import read_environment
from evalrunner.store import write_file, write_json


class CommandProposer:
    def __init__(self, plan: Plan, private: frozenset[Path]) -> None:
        self._plan, self._spec, self._private = plan, plan.proposer, private
        self._folder = plan.path.parent
        self._env = read_environment(self._spec, self._folder)
        self._program = self._find_program(self._spec["run"][0])
        self._scripts = {item: path for item in self._spec["run"][1:] if (path := self._script(item))}
        self._read_only = [self._folder / os.path.expanduser(path) for path in self._spec["read_only"]]

    def _find_program(self, name: str) -> Path | None:
        found = shutil.which(self._folder / name if os.path.dirname(name) else name, path=self._env.get("PATH"))
        if found is None and name in ("python", "python3"):  # systems disagree on which of the two exists
            return find_python(self._folder)
        return Path(os.path.abspath(found)) if found else None

    def _script(self, item: str) -> Path | None:
        """An argument that names a file from hillclimb.yaml's folder, which the scratch folder does not have."""
        path, targets = self._folder / item, self._plan.targets
        if not os.path.isfile(path) or item in targets.files or item in self._plan.references:
            return None
        return None if targets.off_limits.kind_of(real(path)) else Path(os.path.abspath(path))

    def check(self) -> list[str]:
        causes = [f"there is no file or folder {path}" for path in self._read_only if not path.exists()]
        off_limits = ((path, self._plan.targets.off_limits.kind_of(real(path))) for path in self._read_only)
        causes += [f"`read_only` names {path}, which is {kind}" for path, kind in off_limits if kind]
        if self._program is None:
            causes.append(f'"{self._spec["run"][0]}" is not a program that can be run')
        spec = WorkspaceSpec.of({"sandbox": self._spec["sandbox"]}, None, self._folder, ())
        assert spec
        try:
            check_sandbox(spec)
        except InputError as error:
            causes += [f"{problem.cause}; {problem.fix}" for problem in error.problems]
        return causes

    async def answer(
        self, briefing: Briefing, files: dict[str, str], caller: Caller, flaw: FindFlaw | None = None
    ) -> Answer:
        async with scratch_folder() as scratch:
            work, briefing_file = scratch / "work", scratch / "briefing.json"
            references = {name: path.read_bytes() for name, path in self._plan.references.items()}
            for name, content in (references | files).items():
                write_file(work / name, content)
            write_json(briefing_file, briefing)
            try:
                async with caller.paying() as report:
                    report.cost_usd = 0.0  # if it cannot even start
                    finished = await self._run(work, briefing_file)
                    answer, report.cost_usd = self._read(finished)
            except ProcessError as error:
                return Answer(error=str(error), broken=True)
            if answer.error:
                return replace(answer, broken=True)
            if briefing.task == "triage":
                return _triaged(answer, briefing)
            answer = _collected(answer, work, references)
            if self._spec["output"] == "claude-code" and not answer.error:
                return _with_denials(answer, finished.stdout, work, files)
            return answer

    async def _run(self, work: Path, briefing_file: Path) -> Finished:
        assert self._program
        argv = [str(self._program), *(str(self._scripts.get(item, item)) for item in self._spec["run"][1:])]
        env, timeout_s = self._env | {"EVALRUNNER_BRIEFING": str(briefing_file)}, self._spec["timeout_s"]
        if self._spec["sandbox"] == "none":
            return await run_command(argv, cwd=work, env=os.environ | env | {"PWD": str(work)}, timeout_s=timeout_s)
        return await run_sandboxed(
            argv,
            folder=work,
            sandbox=self._spec["sandbox"],
            network=True,
            env=env,
            read_only=[briefing_file, *self._scripts.values(), *self._read_only],
            private=self._private,
            project=self._folder,
            timeout_s=timeout_s,
        )

    def _read(self, finished: Finished) -> tuple[Answer, float | None]:
        """The answer, and its cost if the command reports one."""
        if finished.timed_out:
            return Answer(error=f"it was still running after {self._spec['timeout_s']:g} s (timeout_s)"), None
        answer, cost_usd = Answer(text=finished.stdout.strip()), None
        if self._spec["output"] == "claude-code":
            if reply := parse_claude_code(finished.stdout):
                answer, cost_usd = Answer(text=str(reply.output or "").strip(), error=reply.error), reply.cost_usd
            else:
                answer = replace(answer, error="it printed no result; give it `--output-format stream-json --verbose`")
        if finished.code:
            said = (finished.stderr.strip() or answer.text)[-1000:] + hint_for(finished.stderr, self._spec["sandbox"])
            answer = replace(answer, error=f"the command exited with {finished.code}: {said}")
        return answer, cost_usd


def _with_denials(answer: Answer, stdout: str, work: Path, files: dict[str, str]) -> Answer:
    """A patch that lacks an edit which Claude Code denied is not the patch that its model meant."""
    denied = denied_calls(stdout)
    for tool, path in denied:
        if path and tool in ("Edit", "Write") and (file := work / path).is_relative_to(work):
            name = file.relative_to(work).as_posix()
            if answer.files.get(name) == files.get(name):
                fix = "approve edits with `--settings`, as the recipe in docs/reference/climbing.md does"
                return Answer(error=f"Claude Code denied its own edit of {name}; {fix}")
    tools = ", ".join(dict.fromkeys(tool for tool, _ in denied))
    return replace(answer, text=f"{answer.text} [Claude Code denied calls to: {tools}]") if denied else answer


def _collected(answer: Answer, work: Path, references: dict[str, bytes]) -> Answer:
    """Every file but the references that are as they were. The guards decide which edits are allowed."""
    files = {}
    for name, entry in walk(work, lambda entry: is_leftover(entry.name)) if work.is_dir() else ():
        path = Path(entry.path)
        if entry.is_dir(follow_symlinks=False):
            continue
        if entry.is_file(follow_symlinks=False) and name in references and path.read_bytes() == references[name]:
            continue
        if (text := text_of(path) if entry.is_file(follow_symlinks=False) else None) is None:
            return replace(answer, error=f"it left {name}, which is not an ordinary file of UTF-8 text")
        files[name] = text
    return replace(answer, files=files)


def _triaged(answer: Answer, briefing: Briefing) -> Answer:
    """An agent may put a sentence or a code fence around the list."""
    start = re.search(r"\[\s*[{\]]", answer.text)
    try:
        items = json.JSONDecoder().raw_decode(answer.text, start.start())[0] if start else answer.text or []
        return replace(answer, findings=read_findings(items, briefing.train))
    except (ValueError, RecursionError) as error:
        return replace(answer, error=f"what it printed is not a triage: {error}")
