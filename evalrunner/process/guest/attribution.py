"""Which call from evalrunner the user's code is working for, and waiting for the work that a call leaves running.

A context variable follows the work into tasks and thread pools. It does not follow `Thread.start`, since a thread that
one call starts often goes on to serve others.
"""

from __future__ import annotations

import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from types import ModuleType
from typing import Any


class Job:
    """One call of the user's function."""

    def __init__(self, request: dict[str, Any]) -> None:
        self.id: int = request["id"]
        self.relay: str | None = request["relay"]  # the address of its trial's route
        self.late_relay = self.relay if request.get("takes_late_calls") else None  # once it has ended
        self.unseen = 0  # model calls that went around the relay
        self.blocked_s = 0.0  # for which it held the event loop
        self.task: Any = None  # the asyncio task that runs it, in a shared worker
        self.has_branched = False  # into other tasks, or into a pool's threads
        self.must_run_alone = False  # what it did beside other jobs cannot be used
        self.started: dict[Any, object] = {}  # its tasks, futures and threads, each with the kind of work that it does
        self.called_at: dict[Any, float] = {}  # when each of those last sent a model call
        self.began_at = time.monotonic()
        self.last_call_at = 0.0  # when it last sent a model call to the relay
        self.last_call_had_company = False  # other jobs were running then


class Abandoned(BaseException):
    """Stops a model call that no trial could use. It is not an Exception, so that no SDK retries it."""


CURRENT: ContextVar[Job | None] = ContextVar("evalrunner_job", default=None)
RUNNING: set[Job] = set()
_lock = threading.Lock()


class _Worker:
    """What is true of all its jobs."""

    late_relay: str | None = None  # that of the last job to end
    has_stray_call = False  # a model call went around the relay outside any job, as during the import
    has_model_stream = False  # a WebSocket or a gRPC channel, which any job may use
    has_children = False  # whose model calls, for this job or for later ones, cannot be seen
    has_child_with_key = False


def blind_spots(is_relayed: bool) -> dict[str, bool]:
    """For an answer. A stray call is told once, to a job that has a route."""
    found = {"has_children": True, "has_child_with_key": _Worker.has_child_with_key} if _Worker.has_children else {}
    if is_relayed and _Worker.has_stray_call:
        found["has_stray_call"], _Worker.has_stray_call = True, False
    return {**found, "has_model_stream": True} if _Worker.has_model_stream else found


def note_model_stream() -> None:
    _Worker.has_model_stream = True


@contextmanager
def working_on(job: Job) -> Iterator[None]:
    token = CURRENT.set(job)
    RUNNING.add(job)
    try:
        yield
    finally:
        _Worker.late_relay = job.late_relay or _Worker.late_relay
        if not job.must_run_alone:  # or else its threads may still be at work
            RUNNING.discard(job)
        CURRENT.reset(token)


def route_for_call(can_reroute: bool) -> str | None:
    """The address to send a model call to. With None it goes where it was going, and is counted as unseen."""
    job, running = CURRENT.get(), [other for other in list(RUNNING) if other.relay]
    has_company = len(running) > 1
    if job and job.must_run_alone:
        raise Abandoned
    if job and not job.relay:
        return None
    if job in running:
        running = [job]
    if len(running) > 1 or any(other.must_run_alone for other in running):
        for other in running:
            other.must_run_alone = True
        raise ConnectionError("evalrunner cannot tell which trial made this model call, so each will run alone")
    if running and can_reroute and job in (None, running[0]):
        _note_call(running[0], has_company)
        return running[0].relay
    if running:  # the work of a job that has ended may be for this one
        with _lock:
            running[0].unseen += 1
    elif RUNNING and not job:  # that of a function with no route
        return None
    late_relay = can_reroute and (job.late_relay if job else _Worker.late_relay)
    _Worker.has_stray_call |= not (running or late_relay)
    return late_relay or None


def _note_call(job: Job, has_company: bool) -> None:
    """A call that comes from none of the job's own tasks or threads, as from a pool, may be for any of them."""
    job.last_call_at, job.last_call_had_company = time.monotonic(), has_company
    asyncio, started = sys.modules.get("asyncio"), list(job.started)
    task = asyncio.current_task() if asyncio and asyncio._get_running_loop() else None
    callers = [work for work in started if work is task or work is threading.current_thread()]
    job.called_at.update(dict.fromkeys(callers or started, job.last_call_at))


def _note_branch() -> None:
    if (job := CURRENT.get()) and job.task:
        job.has_branched = True


def _note_started(work: Any, code: Any) -> Any:
    if (job := CURRENT.get()) and job.relay and job in RUNNING:
        job.started[work] = getattr(code, "__qualname__", type(code))
    return work


def watch_threads(threading: ModuleType) -> None:
    """Only the app's own threads are noted. Those of libraries, such as a pool's, usually live on."""
    start, standard_library = threading.Thread.start, os.path.dirname(os.__file__)

    @wraps(start)
    def start_and_note(self: Any) -> None:
        code = getattr(self, "_target", None) or self
        start(self)
        file = sys._getframe(1).f_code.co_filename
        if not (file.startswith(standard_library) or "-packages" in file):
            _note_started(self, code)

    threading.Thread.start = start_and_note


def follow_thread_pools(module: ModuleType) -> None:
    submit = module.ThreadPoolExecutor.submit

    def run_for(job: Job | None, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        token = CURRENT.set(job)
        try:
            return function(*args, **kwargs)
        finally:
            CURRENT.reset(token)

    @wraps(submit)
    def submit_with_job(self: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        _note_branch()
        return _note_started(submit(self, run_for, CURRENT.get(), function, *args, **kwargs), function)

    module.ThreadPoolExecutor.submit = submit_with_job


_CALLS_NO_MODEL = re.compile(
    r"(git|grep|rg|find|ls|cat|head|tail|wc|diff|jq|sqlite3|tar|unzip|file|ffmpeg|ffprobe|pandoc|pdftotext|tesseract"
    r"|uname|lscpu|sysctl|nvidia-smi|nproc|getconf|hostname|whoami|which|echo|cd|ldconfig|fc-list)(\.exe)?"
)
_CREDENTIAL = re.compile(r"KEY|TOKEN|SECRET|CREDENTIAL|^AWS_|_(BASE|API)_URL$")


def _calls_no_model(command: Any, shell: bool) -> bool:
    """Of a shell's command, each part must start with a common tool."""
    first = os.fsdecode(command[0] if isinstance(command, (list, tuple)) else command)
    parts = re.split(r"[;|&`(\n]", first.replace("2>&1", "")) if shell else []
    programs = [part.split()[0] for part in parts if part.strip()] if shell else [first]
    return all(_CALLS_NO_MODEL.fullmatch(os.path.basename(program)) for program in programs)


def _note_child(env: Any = None, cwd: Any = None) -> None:
    """One that gets only a few chosen variables, as an MCP server does, has no key unless it loads one."""
    _Worker.has_children = True
    if env is None or any(_CREDENTIAL.search(os.fsdecode(name)) for name in env):
        _Worker.has_child_with_key = True
    _Worker.has_child_with_key |= os.path.exists(os.path.join(os.fsdecode(cwd or ""), ".env"))


def watch_shell(os: Any) -> None:
    system = os.system

    @wraps(system)
    def note_and_run(command: Any) -> Any:
        if not _calls_no_model(command, shell=True):
            _note_child()
        return system(command)

    os.system = note_and_run


def watch_multiprocessing(module: ModuleType) -> None:
    start = module.BaseProcess.start

    @wraps(start)
    def start_and_note(self: Any) -> None:
        start(self)
        if not (CURRENT.get() and getattr(self._popen, "method", "") == "fork"):  # that copy has its job's route
            _note_child()

    module.BaseProcess.start = start_and_note


def watch_processes(subprocess: ModuleType) -> None:
    start = subprocess.Popen.__init__

    @wraps(start)
    def start_and_note(self: Any, *args: Any, **kwargs: Any) -> None:
        start(self, *args, **kwargs)
        frame: Any = sys._getframe(1)
        while frame.f_back and frame.f_globals is vars(subprocess):
            frame = frame.f_back
        asks_about_machine = frame.f_globals.get("__name__") in ("platform", "ctypes.util", "uuid")
        if not (asks_about_machine or _calls_no_model(self.args, kwargs.get("shell", False))):
            _note_child(kwargs.get("env"), kwargs.get("cwd"))

    subprocess.Popen.__init__ = start_and_note


def _watch_queues(asyncio: ModuleType) -> None:
    """A task that takes other jobs' work from a queue stops counting as part of the job that started it."""
    put, get = asyncio.Queue.put_nowait, asyncio.Queue.get_nowait

    @wraps(put)
    def put_nowait(self: Any, item: Any) -> None:
        job = CURRENT.get()
        if vars(self).setdefault("_evalrunner_job", job) is not job:
            self._evalrunner_job = None
        put(self, item)

    @wraps(get)
    def get_nowait(self: Any) -> Any:
        item, job = get(self), CURRENT.get()
        is_foreign = job and vars(self).get("_evalrunner_job") is not job
        if job and is_foreign and not (job.task and asyncio._get_running_loop() and asyncio.current_task() is job.task):
            CURRENT.set(None)
        return item

    asyncio.Queue.put_nowait, asyncio.Queue.get_nowait = put_nowait, get_nowait


def watch_asyncio(asyncio: ModuleType) -> None:
    _watch_queues(asyncio)
    create = asyncio.BaseEventLoop.create_task

    @wraps(create)
    def create_task(*args: Any, **kwargs: Any) -> Any:
        _note_branch()
        task = create(*args, **kwargs)
        return _note_started(task, task.get_coro())

    asyncio.BaseEventLoop.create_task = create_task


_POLL_S = 0.02
_FIRST_CALL_S = 2.0  # for the work to make a model call
_NEXT_CALL_S = 15.0  # for it to end, or to make another
_LONGEST_S = 60.0

# By kind: work that was waited for in vain, such as a heartbeat. While it runs, no more of its kind is waited for.
_endless: dict[object, Any] = {}


def _is_running(work: Any) -> bool:
    """Of a task, a future or a thread."""
    return bool(work.is_alive() if hasattr(work, "is_alive") else not work.done())


def _left_running(job: Job) -> list[Any]:
    endless = {kind for kind, work in _endless.items() if _is_running(work)}
    running = (work for work in list(job.started) if work is not job.task and _is_running(work))
    return [work for work in running if job.started[work] not in endless]


def pauses(job: Job, timeout_s: float, answer: dict[str, Any]) -> Iterator[float]:
    """Call it when the function has ended, and sleep for each time that it gives."""
    if not (job.last_call_at and _left_running(job)):
        return
    answer["returned_at"], returned_at = time.time(), time.monotonic()
    latest = returned_at + min(_LONGEST_S, (job.began_at + timeout_s - returned_at) / 2)
    busy_at = returned_at  # when work that calls a model was last seen running
    while (left := _left_running(job)) and not job.must_run_alone:
        callers = [work for work in left if job.called_at.get(work, 0.0) > returned_at]
        if callers:
            busy_at = time.monotonic()
        until = job.last_call_at + _NEXT_CALL_S if callers else busy_at + _FIRST_CALL_S
        if time.monotonic() < min(until, latest):
            yield _POLL_S
            continue
        _endless.update((job.started[work], work) for work in left if work not in callers)
        if callers and job.last_call_had_company:  # work that never ends may have made these calls for other trials
            job.unseen += 1
        return
