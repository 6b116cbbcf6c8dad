"""Graders that the user writes: a Python function, or a command."""

import ast
import os
import shutil
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field, fields, replace
from functools import lru_cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from evalrunner.apps.options import read_function
from evalrunner.cases.cells import without_answers
from evalrunner.context import RunContext
from evalrunner.documents import ConfigCursor
from evalrunner.errors import GraderError, did_you_mean
from evalrunner.graders.base import Job, parse_json, reaches, show, verdict
from evalrunner.graders.extract import OutputForm, messages_without_thinking, without_thinking
from evalrunner.graders.options import GraderOptions, Part
from evalrunner.graders.outcome import restored
from evalrunner.process import Finished, Function, ProcessError, missing_in_sandbox, run_command, user_environment
from evalrunner.project.user_code import (
    ColumnsRead,
    command_files,
    files_from,
    function_files,
    function_source,
    own_files,
    read_by_command,
    read_by_function,
)
from evalrunner.records import Case, Grade, Json, as_text, total
from evalrunner.settings import Settings
from evalrunner.store import LARGEST_AMOUNT, SECRETS, check_detail, encode_exactly, write_file

if TYPE_CHECKING:
    from evalrunner.llm.relay.route import Route

_OF_CASE = ("input", "expected", "vars")
_OF_TRIAL = ("output", "messages", "state", "usage", "cost_usd", "latency_s")
_ROUNDING = 1e-6
_TAIL = 1500  # characters of a command's output


def _facts(job: Job, verbatim: bool) -> Json:
    """What the user's grader may ask for, beside the workspace."""
    facts = {name: getattr(job.case, name) for name in _OF_CASE}
    facts |= {name: getattr(job.transcript, name) for name in _OF_TRIAL}
    if not verbatim:
        facts |= {"output": without_thinking(facts["output"]), "messages": messages_without_thinking(facts["messages"])}
    return facts


@dataclass(frozen=True, kw_only=True)
class _Program(GraderOptions):
    threshold: float = 1
    verbatim: bool = False
    args: Json = field(default_factory=dict)
    cwd: str = ""
    lower_is_better: Sequence[str] = ()

    is_instant = False
    runs_user_code = True
    reads_workspace = True
    expected_is_optional = True

    @classmethod
    def read_files(cls, spec: Json, cursor: ConfigCursor) -> None:
        if "cwd" in spec:
            spec["cwd"] = cursor.at("cwd").collecting(set()).path(spec["cwd"], "folder") or "."
        elif cursor.home:  # code runs beside the base that names it
            spec["cwd"] = cursor.home

    @property
    def parts(self) -> Mapping[str, Part]:
        return {name: Part(lower_is_better=True) for name in self.lower_is_better}

    @property
    def has_other_parts(self) -> bool:
        return True


@dataclass(frozen=True, kw_only=True)
class PythonFunction(_Program):
    function: str
    python: str | None = None

    @classmethod
    def read_files(cls, spec: Json, cursor: ConfigCursor) -> None:
        super().read_files(spec, cursor)
        read_function(spec, cursor)
        cursor.rebase_interpreter(spec)

    def files(self, folder: Path, settings: Settings) -> list[str]:
        return files_from(self._home, folder, partial(function_files, {"function": self.function}))

    @property
    def _home(self) -> str:
        """Where `function` starts from. The path of a file has been rebased already."""
        return "" if ".py:" in self.function else self.cwd

    def columns_in_code(self, folder: Path, files: Iterable[Path] | None = None) -> ColumnsRead:
        return read_by_function({"function": self.function}, folder / self._home)

    async def check(self, context: RunContext, cases: Sequence[Case]) -> None:
        signature = await context.workers.parameters(self._function(context))
        if (
            not signature.takes_any
            and signature.names.isdisjoint({*_OF_TRIAL, "workspace"})
            and "answer" not in signature.required
        ):
            raise GraderError(
                f"{self.function} has no parameter that receives the answer; name that parameter `output`"
            )
        offered = (*_OF_TRIAL, *_OF_CASE, "workspace")
        if unknown := [name for name in signature.required if name not in (*offered, "answer", *self.args)]:
            known = ", ".join(("answer", *offered))
            raise GraderError(f"{self.function} needs `{unknown[0]}`; it can have only {known} and `args`")
        for name in self.args:
            if name in offered:
                raise GraderError(f"`args.{name}` would hide the trial's own `{name}`; give it another name")
            if name not in signature.names and not signature.takes_any:
                fix = did_you_mean(name, sorted(signature.names.difference(offered)))
                raise GraderError(f"{self.function} has no parameter `{name}` for `args`; {fix}")
        if "workspace" in signature.names and not all(context.has_workspace(case) for case in cases):
            raise GraderError(f"{self.function} takes `workspace`, but the eval has none")

    async def grade(self, job: Job) -> Grade:
        async with job.caller.paying() as report:
            async with job.context.llm.relay.counting(job.caller) as route:
                value = await self._call(job, route)
            rest = usd if (usd := _reported_usd(value)) is None else max(0.0, usd - route.known_usd)
            report.cost_usd = None if route.has_unpriced_call and not rest else rest
        if value is None and _returns_none(
            self.function, function_source({"function": self.function}, job.context.folder / self._home)
        ):
            value = {"score": None}
        grade = _as_grade(value, self, self.function)
        if route.seen or report.cost_usd is None:
            return replace(grade, cost_usd=total([route.known_usd, report.cost_usd]))
        return grade

    async def _call(self, job: Job, route: "Route") -> Any:
        context, function, offered = job.context, self._function(job.context), _facts(job, self.verbatim)
        signature, timeout_s = await context.workers.parameters(function), context.timeout_s
        form = OutputForm.of(job.app)
        if "answer" in signature.required and "answer" not in self.args:  # one with a default is the function's own
            offered["answer"] = form.answer_in(offered["output"])
        async with AsyncExitStack() as stack:
            if "workspace" in signature.names:
                offered["workspace"] = str((await stack.enter_async_context(restored(job))).path)
            kwargs = offered | self.args if signature.takes_any else self.args
            try:
                returned = await context.workers.call(
                    function, kwargs=kwargs, offered=offered, timeout_s=timeout_s, route=route
                )
            except ProcessError as error:
                may_want_answer = form.answer and "output" in signature.names and "answer" not in offered
                hint = f"\n`output` is the whole output. For the part at {form.answer}, name the parameter `answer`."
                raise GraderError(f"{self.function}: {error}{hint if may_want_answer else ''}") from error
        return returned.value

    def _function(self, context: RunContext) -> Function:
        return Function(
            self.function,
            context.folder,
            self.python or context.settings.python,
            context.folder / self.cwd if self.cwd else None,
        )


@dataclass(frozen=True, kw_only=True)
class Command(_Program):
    """A test suite, whose exit code is the verdict; or, with `output: json`, a program that prints one."""

    run: Sequence[str]
    output: str = "exit"
    timeout_s: float | None = None
    answer_key: bool = False

    runs_in_workspace = True

    @property
    def has_other_parts(self) -> bool:
        return self.output != "exit"

    @classmethod
    def read_files(cls, spec: Json, cursor: ConfigCursor) -> None:
        super().read_files(spec, cursor)
        cursor.files.update(files_from(spec.get("cwd", ""), cursor.folder, partial(own_files, spec["run"])))

    def files(self, folder: Path, settings: Settings) -> list[str]:
        """In a workspace, the words of a script name the workspace's files, and not the project's."""
        return files_from(
            self.cwd, folder, partial(command_files if settings.workspace is None else own_files, self.run)
        )

    def columns_in_code(self, folder: Path, files: Iterable[Path] | None = None) -> ColumnsRead:
        run, folder = list(filter(None, self.run)), folder / self.cwd
        return read_by_command(run, (folder / name for name in command_files(run, folder)) if files is None else files)

    async def check(self, context: RunContext, cases: Sequence[Case]) -> None:
        program, workspaces = self.run[0], [case.workspace for case in cases]
        if causes := missing_in_sandbox(program, {}, context.settings.shared_workspace, workspaces, context.folder):
            raise GraderError(causes[0])
        if all(context.has_workspace(case) for case in cases):
            return
        cwd = context.folder / self.cwd
        if not shutil.which(cwd / program if os.path.dirname(program) else program):
            raise GraderError(f"{show(program)} is not a program that can be run from {cwd}")

    async def grade(self, job: Job) -> Grade:
        if self.output != "exit":
            async with job.caller.paying() as report:
                report.cost_usd = _reported_usd(value := await self._printed_json(job))
            return _as_grade(value, self, "the command")
        # A timeout fails. An error would be left out of the score, and an endless loop would beat a wrong answer.
        finished, ending = await self._finish(job)
        return verdict(finished.code == 0, ending + (_tail(finished) if finished.code != 0 else ""))

    async def _printed_json(self, job: Job) -> Any:
        finished, ending = await self._finish(job)
        if finished.code != 0:
            raise GraderError(f"the command gave no verdict: {ending}{_tail(finished)}")
        try:
            return parse_json(finished.stdout)
        except ValueError as error:
            raise GraderError(f"the command's stdout is not JSON: {error}{_tail(finished)}") from error

    async def _finish(self, job: Job) -> tuple[Finished, str]:
        """Runs the command, and says in words how it ended."""
        timeout_s = self.timeout_s or job.context.timeout_s
        try:
            with TemporaryDirectory(prefix="evalrunner-case-") as folder:
                finished = await self._run(job, Path(folder) / "case.json", timeout_s)
        except ProcessError as error:
            raise GraderError(str(error)) from error
        return finished, f"still running after {timeout_s:g} s" if finished.timed_out else f"exit {finished.code}"

    async def _run(self, job: Job, case_file: Path, timeout_s: float) -> Finished:
        facts = _facts(job, self.verbatim) | ({"args": self.args} if self.args else {})
        stdin = as_text(facts["output"]).encode(errors="replace")
        env = {"EVALRUNNER_CASE": str(case_file)}
        if not job.context.has_workspace(job.case):
            write_file(case_file, encode_exactly(facts | {"workspace": None}))
            env = user_environment(env, job.context.extra_env)
            return await run_command(
                self.run, cwd=job.context.folder / self.cwd, env=env, stdin=stdin, timeout_s=timeout_s
            )
        facts["workspace"] = "."
        if not self.answer_key:  # a test suite runs the model's code, which can read this file too
            del facts["expected"]
            facts["vars"] = without_answers(job.case.vars, job.context.settings.answer_columns)
        write_file(case_file, encode_exactly(facts))
        async with restored(job) as workspace:
            return await workspace.run(self.run, stdin=stdin, env=env, read_only=[case_file], timeout_s=timeout_s)


def _reported_usd(value: Any) -> float | None:
    """Of what the user's grader returns. It is booked even if the rest is no usable grade."""
    if isinstance(value, dict) and ((usd := value.get("cost_usd", 0.0)) is None or _is_within(usd, LARGEST_AMOUNT)):
        return usd and float(usd)
    return 0.0


def _tail(finished: Finished) -> str:
    """The end of each stream, since either may hold the cause."""
    texts = [text for stream in (finished.stdout, finished.stderr) if (text := SECRETS.hide(stream).strip())]
    room = _TAIL // max(1, len(texts))
    return "".join(f"\n{'…' if len(text) > room else ''}{text[-room:]}" for text in texts)


@lru_cache(maxsize=64)
def _returns_none(function: str, source: str) -> bool:
    """Whether it returns None on purpose. A missing `return` may be a bug, which must not hide a failure."""
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name == function.rpartition(":")[2]:
                return _always_leaves(node.body) and any(map(_has_return_of_none, node.body))
    return False


def _always_leaves(body: Sequence[ast.stmt]) -> bool:
    """Whether every way through it ends in `return` or `raise`."""
    match body[-1] if body else None:
        case ast.If(body=first, orelse=other):
            return _always_leaves(first) and _always_leaves(other)
        case ast.Try(body=first, orelse=other, handlers=handlers):
            return _always_leaves(other or first) and all(_always_leaves(handler.body) for handler in handlers)
        case ast.With(body=inner) | ast.AsyncWith(body=inner):
            return _always_leaves(inner)
        case ast.Match(cases=[*_, ast.match_case(pattern=ast.MatchAs(pattern=None), guard=None)] as cases):
            return all(_always_leaves(each.body) for each in cases)
        case last:
            return isinstance(last, ast.Return | ast.Raise)


def _has_return_of_none(node: ast.AST) -> bool:
    if isinstance(node, ast.Return):
        return _may_be_none(node.value)
    is_own = not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
    return is_own and any(map(_has_return_of_none, ast.iter_child_nodes(node)))


def _may_be_none(value: ast.expr | None) -> bool:
    if isinstance(value, ast.IfExp):
        return _may_be_none(value.body) or _may_be_none(value.orelse)
    return isinstance(value, ast.Constant) and value.value is None


def _as_grade(value: Any, grader: _Program, source: str) -> Grade:
    if value is None:
        raise GraderError(
            f"{source} returned nothing; end every path with a `return`, and where it does not apply, "
            'return {"score": None}'
        )
    given = value if isinstance(value, dict) else {"score": value}
    if given.get("error"):
        raise GraderError(f"{source}: {given['error']}")
    passed, detail, cost_usd = given.get("passed"), given.get("detail"), given.get("cost_usd", 0.0)
    score: Any = _rounded_in(given.get("score", passed))
    metrics = _metrics_in(given.get("metrics"), source)
    abstains = score is None and passed is None and ("score" in given or (grader.measure_only and "metrics" in given))
    is_grade = (
        given.keys() <= {each.name for each in fields(Grade)}
        and (abstains or _is_within(score, 1))
        and isinstance(passed, bool | None)
        and isinstance(detail, dict | None)
        and (cost_usd is None or _is_within(cost_usd, LARGEST_AMOUNT))
    )
    if not is_grade:
        wanted = "a bool, a score from 0 to 1, or a Grade (score, reason, passed, metrics)"
        raise GraderError(f"{source} returned {show(value, 200)}, not {wanted}")
    reason, detail = as_text(given.get("reason")), detail and _set_apart(detail)
    if abstains:
        return Grade(None, reason, detail=detail, metrics=metrics)
    passed = (score if isinstance(score, bool) else reaches(score, grader.threshold)) if passed is None else passed
    return Grade(float(score), reason or f"{source} returned {show(score)}", passed, detail=detail, metrics=metrics)


def _metrics_in(given: Any, source: str) -> dict[str, float] | None:
    """A part of None does not apply to this trial."""
    if given is None:
        return None
    if not isinstance(given, dict):
        raise GraderError(f"{source} returned the metrics {show(given)}, not an object of names and numbers")
    for name, value in given.items():
        if not name or not (value is None or (isinstance(value, int | float) and abs(value) <= LARGEST_AMOUNT)):
            raise GraderError(f"{source} returned {show(value)} for the metric {show(name)}, which needs a number")
    return {name: float(_rounded_in(value)) for name, value in given.items() if value is not None}


def _rounded_in(score: Any) -> Any:
    """A cosine or a sum of weights can miss 0 or 1 by a rounding error, of single precision too."""
    return min(1.0, max(0.0, score)) if isinstance(score, float) and -_ROUNDING <= score <= 1 + _ROUNDING else score


def _set_apart(detail: Json) -> Json:
    """A program's own `claims`, `votes` or `predicted` must not be read as a built-in grader's."""
    try:
        check_detail(detail)
    except ValueError:
        return {"detail": detail}
    return detail


def _is_within(value: Any, most: float) -> bool:
    return isinstance(value, int | float) and 0 <= value <= most  # NaN is not
