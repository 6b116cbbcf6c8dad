"""The `command` app: any program, with the input on stdin.

It can also read what `claude -p --output-format stream-json --verbose` prints.
"""

import json
import os
import re
import shutil
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from evalrunner.apps.base import Exchange, Task
from evalrunner.apps.claude_code import CLAUDE_CODE_ENV, parse_claude_code, subagent_log
from evalrunner.apps.options import Aspect, ProgramOptions
from evalrunner.apps.program import Program
from evalrunner.apps.replies import decode, parse_json, parse_reply
from evalrunner.apps.sending import Template, placeholders
from evalrunner.context import RunContext
from evalrunner.documents import ConfigCursor
from evalrunner.errors import AppCrashed, AppError, Problem
from evalrunner.process import Finished, hint_for, missing_in_sandbox, run_command, scratch_folder, user_environment
from evalrunner.process.guest.protocol import EXIT_UNAVAILABLE
from evalrunner.project.environment import read_environment
from evalrunner.records import Case, Reply, Variant, as_text
from evalrunner.settings import Settings
from evalrunner.store import SECRETS
from evalrunner.store.files import writing
from evalrunner.templates import render

# A shell or a sandbox reports a signal as 128 plus its number: here HUP, INT, ABRT, BUS, KILL, SEGV and TERM.
_OUTSIDE_EXITS = {EXIT_UNAVAILABLE, *(128 + number for number in (1, 2, 6, 7, 9, 11, 15))}


class CommandApp(Program):
    def __init__(self, options: "CommandOptions", variant: Variant, context: RunContext) -> None:
        super().__init__(variant, context)
        self.options = options
        setting = {"model": variant.model or "", "effort": variant.effort or ""}
        self.argv = [render(part, setting) for part in self.options.run]
        self.cwd = context.folder / self.options.cwd
        self.env = read_environment(variant.app, context.folder)
        if options.output == "claude-code":
            self.env = CLAUDE_CODE_ENV | self.env
        self.env |= {f"EVALRUNNER_{name.upper()}": value for name, value in setting.items() if value}
        self._outside_sandbox = user_environment(self.env, context.extra_env)
        self.is_relayed = options.relay is not False

    async def check(self, cases: Sequence[Case]) -> list[Problem]:
        if self.options.swap and not any(self._upstreams(self.context.has_workspace(case))[0] for case in cases):
            cause = "`swap` needs the relay, and nothing says which server the command calls"
            return [
                Problem(
                    "",
                    cause,
                    "set `relay: true` if it calls Anthropic or OpenAI directly, or give its base URL in `env`",
                )
            ]
        program, shared = self.argv[0], self.context.settings.shared_workspace
        if shared is not None or any(case.workspace for case in cases):
            causes = missing_in_sandbox(program, self.env, shared, [c.workspace for c in cases], self.context.folder)
            return [Problem("", cause) for cause in causes]
        found = shutil.which(self.cwd / program if os.path.dirname(program) else program, path=self.env.get("PATH"))
        return (
            [] if found else [Problem("", f'the command "{program}" is not a program that can be run from {self.cwd}')]
        )

    def _upstreams(self, in_sandbox: bool) -> tuple[dict[str, str], dict[str, str]]:
        """The servers that it would call, and the variables that it would have."""
        from evalrunner.llm.relay.addresses import upstreams_in

        env = self.env if in_sandbox else self._outside_sandbox
        return upstreams_in(env, or_vendors=bool(self.options.relay)), env

    def _relay_variables(self, task: Task) -> dict[str, str]:
        if not (route := task.relay):
            return {}
        from evalrunner.llm.relay.addresses import variables_for

        route.upstreams, route.env = self._upstreams(task.workspace is not None)
        return variables_for(route.address, route.upstreams, route.env) if route.upstreams else {}

    async def call(self, given: Any, task: Task, exchange: Exchange) -> Reply:
        async with _state_file(exchange.state) as state_file:
            finished = await self._run(as_text(given).encode(errors="replace"), task, exchange.session, state_file)
        exchange.log += finished.stderr
        if self.options.output == "claude-code":
            exchange.log += subagent_log(finished.stdout)
        return replace(self._reply(finished, task), latency_s=finished.seconds)

    async def _run(self, stdin: bytes, task: Task, session: str, state_file: Path | None) -> Finished:
        own, shown = task.environment | {"EVALRUNNER_SESSION": session}, list(task.files)
        own |= self._relay_variables(task)
        if task.files:
            own["EVALRUNNER_ATTACHMENTS"] = json.dumps(list(map(str, task.files)))
        if state_file:
            own["EVALRUNNER_STATE"] = str(state_file)
            shown.append(state_file)
        timeout_s, pauses = self.context.timeout_s, task.relay.waiting if task.relay else None
        if task.workspace:
            writable = [task.trace.parent] if task.trace else []
            return await task.workspace.run(
                self.argv,
                stdin=stdin,
                env=self.env | own,
                network=True,
                read_only=shown,
                writable=writable,
                timeout_s=timeout_s,
                pauses=pauses,
            )
        env = self._outside_sandbox | own
        return await run_command(self.argv, cwd=self.cwd, env=env, stdin=stdin, timeout_s=timeout_s, pauses=pauses)

    def _reply(self, finished: Finished, task: Task) -> Reply:
        if finished.timed_out:
            raise AppError(f"the command was still running after {self.context.timeout_s:g} s (limits.timeout_s)")
        if finished.capped:
            raise AppCrashed("the command printed more than the limit allows")
        # Claude Code exits non-zero when it runs out of turns, and has then still spent money.
        if self.options.output == "claude-code" and (reply := parse_claude_code(finished.stdout)):
            return reply
        if finished.code:
            printed = SECRETS.hide(finished.stderr or finished.stdout)  # before the cut, which could halve a secret
            is_outside = finished.code < 0 or finished.code in _OUTSIDE_EXITS
            failure = AppError if is_outside else AppCrashed
            hint = hint_for(printed, task.workspace.sandbox) if task.workspace else ""
            raise failure(f"the command exited with {finished.code}: {printed[-2000:].strip()}{hint}")
        if self.options.output == "claude-code":
            raise AppError("the command printed no result; give it `--output-format stream-json --verbose`")
        try:
            return self._read(finished.stdout_bytes)
        except AppError as error:
            raise AppCrashed(str(error)) from error

    def _read(self, printed: bytes) -> Reply:
        stdout = decode(printed, "the command's stdout")
        if self.options.output == "text":
            return Reply(stdout.rstrip("\r\n"))
        return parse_reply(parse_json(stdout, "the command's stdout"))


@asynccontextmanager
async def _state_file(state: Any) -> AsyncIterator[Path | None]:
    """A state may be too large for a variable. The file is not read back, since an agent could write anything in it."""
    if state is None:
        yield None
        return
    async with scratch_folder() as folder:
        with writing(path := folder / "state.json"):
            path.write_text(json.dumps(state), encoding="utf-8")
        yield path


@dataclass(frozen=True, kw_only=True)
class CommandOptions(ProgramOptions):
    run: Sequence[str] = ()
    output: str = "text"

    needed = ("run", "[./my-app]")
    template_keys = ("run",)
    run_values = frozenset({"model", "effort"})

    def open(self, variant: Variant, context: RunContext) -> CommandApp:
        return CommandApp(self, variant, context)

    def check_templates(self, templates: Sequence[Template]) -> Sequence[Template]:
        for template in templates:
            for name in sorted(template.names):
                fix = "the input arrives on stdin; a case's text never goes into a command line"
                template.cursor.report(f"`run` may use only model and effort, not {{{{ {name} }}}}", fix)
        return [replace(template, names=frozenset()) for template in templates]

    def needs_input(self, templates: Sequence[Template]) -> bool:
        return True

    def check_cases(
        self, cases: Sequence[Case], templates: Sequence[Template], settings: Settings, cursor: ConfigCursor
    ) -> None:
        line = " ".join(self.run)
        for text, name in placeholders(line):
            is_value = name in ("input", "prompt") or name in cases[0].vars
            # A script may have a variable of the same name, but then something also sets it.
            is_set = len(re.findall(rf"\b{name}\b", line)) != 1 or name in (self.env or ())
            if is_value and not is_set:
                fix = "read the input from stdin; a case's text never goes into a command line"
                cursor.at("run").report(
                    f"`run` has {text}, which is not filled in: the command would get those very characters", fix
                )

    @property
    def shown_texts(self) -> list[str]:
        return []

    @property
    def always_reports_messages(self) -> bool:
        return self.output == "claude-code"

    def how_to_report(self, aspect: Aspect, cases: Sequence[Case]) -> str | None:
        if aspect == "end state" and self.output != "json":
            return "set `output` to json and print `state`, or grade the workspace with `file` or `command`"
        if aspect == "latency" or self.output != "text" or (aspect == "cost" and self.cost_usd is not None):
            return None
        from evalrunner.llm.relay.addresses import may_name_a_server

        if self.relay or (
            self.relay is None and (self.env_file or may_name_a_server([*os.environ, *(self.env or ())]))
        ):
            return None
        return "set `output` to json or claude-code, or `relay: true` if it calls Anthropic or OpenAI directly"
