"""The driver's side: its pool of nodes, and the executor that sends them all work that starts a process.

Work that only waits for a model or a service stays on the driver. A lost node is replaced if its machine is still up.
"""

import asyncio
import logging
import math
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from evalrunner.apps import options_of
from evalrunner.cluster.channel import CallServer, Channel, Message
from evalrunner.cluster.connection import Actor, Machine, NodeLost, connect, machines, share
from evalrunner.cluster.node_server import RunSpec, list_project, make_run_spec
from evalrunner.config import Eval
from evalrunner.errors import FatalError, InputError, Problem
from evalrunner.graders.grading import Grading
from evalrunner.llm import Account
from evalrunner.project import Snapshot
from evalrunner.records import Case, Key, Transcript
from evalrunner.running.schedule import Concurrency
from evalrunner.running.trial import Executor, LocalExecutor, Options
from evalrunner.wording import listed

START_TIMEOUT_S = 60
CLOSE_TIMEOUT_S = 10

# A climb opens a run for each candidate. Between runs a node keeps its actor and files, and then gets only the edits.
_IDLE_ACTORS: dict[str, tuple[Actor, Snapshot]] = {}

_log = logging.getLogger(__name__)


class Node:
    def __init__(self, machine: Machine, calls: CallServer, slots: dict[str, int]) -> None:
        self.machine, self.load = machine, 0
        self.slots = {work: asyncio.Semaphore(count) for work, count in slots.items()}
        self.lost: NodeLost | None = None
        self.files: Snapshot | None
        self._actor, self.files = _IDLE_ACTORS.pop(machine.id, None) or (Actor(machine), None)
        self._outbox: asyncio.Queue[Message] = asyncio.Queue()
        self._messaging: asyncio.Task[None] | None = None
        self.channel = Channel(calls, self._outbox.put_nowait)

    async def open(self, spec: object, update: object, listing: Snapshot, on_loss: Callable[["Node"], None]) -> None:
        try:
            await self._ping()
            await self._actor.call("open", spec, update)
        except BaseException:
            self._actor.kill()
            raise
        self.files, self._messaging = listing, asyncio.create_task(self._exchange_messages(on_loss))

    async def close(self, *, keep: bool) -> None:
        assert self._messaging and self.files
        self._messaging.cancel()
        await self.channel.close(NodeLost("the run is over"))
        try:
            with suppress(NodeLost, TimeoutError):
                lost = await asyncio.wait_for(self._actor.call("close"), CLOSE_TIMEOUT_S)
                if keep:
                    _IDLE_ACTORS[self.machine.id] = self._actor, self.files.without(lost) if lost else self.files
        finally:
            if self.machine.id not in _IDLE_ACTORS:
                self._actor.kill()

    async def _ping(self) -> None:
        try:
            await asyncio.wait_for(self._actor.call("ping"), START_TIMEOUT_S)
        except TimeoutError as error:  # Ray itself would keep trying
            raise NodeLost(f"Ray started no process there in {START_TIMEOUT_S} s; its logs say why") from error

    async def _exchange_messages(self, on_loss: Callable[["Node"], None]) -> None:
        try:
            async with asyncio.TaskGroup() as both_ways:
                both_ways.create_task(self._send())
                both_ways.create_task(self._receive())
        except ExceptionGroup as failures:
            self.lost = NodeLost(str(failures.exceptions[0]))
            self._actor.kill()  # one that is only cut off must not go on working
            on_loss(self)
            await self.channel.close(self.lost)

    async def _send(self) -> None:
        while True:
            messages = [await self._outbox.get()]
            messages += [self._outbox.get_nowait() for _ in range(self._outbox.qsize())]
            await self._actor.call("deliver", messages)

    async def _receive(self) -> None:
        while True:
            self.channel.receive(await self._actor.call("collect"))


class NodePool:
    def __init__(self, spec: RunSpec, listing: Snapshot, new_node: Callable[[Machine], Node]) -> None:
        self._spec, self._listing, self._new_node = share(spec), listing, new_node
        self._updates: list[tuple[Snapshot | None, object]] = []  # by what a node has already
        self._nodes: list[Node] = []
        self._joining: dict[str, asyncio.Task[Exception | None]] = {}

    async def open(self, first: list[Machine]) -> None:
        """Raises InputError if a node cannot do the work. One that has just died is left out."""
        self._start_joining(first)
        failures = await asyncio.gather(*self._joining.values())
        names: dict[Problem, list[str]] = {}
        for machine, failure in zip(first, failures, strict=True):
            if isinstance(failure, InputError):
                for problem in failure.problems:
                    names.setdefault(problem, []).append(machine.name)
            elif failure and self._nodes:
                _log.warning("warning: going on without the node %s: %s", machine.name, failure)
            elif failure:
                names.setdefault(Problem("", str(failure)), []).append(machine.name)
        if names:
            raise InputError(*(_on_nodes(problem, nodes) for problem, nodes in names.items()))

    async def close(self, *, keep: bool) -> None:
        for task in self._joining.values():
            task.cancel()
        await asyncio.gather(*self._joining.values(), return_exceptions=True)
        await asyncio.gather(*(node.close(keep=keep) for node in self._nodes))

    @asynccontextmanager
    async def slot(self, work: str) -> AsyncIterator[Node]:
        """Room on the least busy node. Raises FatalError if none is left."""
        while True:
            while not self._nodes:
                if not self._joining:
                    raise FatalError("the cluster has no working node left\n  fix: bring one back, and resume")
                await asyncio.wait(self._joining.values(), return_when=asyncio.FIRST_COMPLETED)
            node = min(self._nodes, key=lambda node: (node.load + 1) / node.machine.cpus)
            node.load += 1
            try:
                async with node.slots[work]:
                    if not node.lost:
                        yield node
                        return
            finally:
                node.load -= 1

    def _start_joining(self, alive: list[Machine]) -> None:
        present = {node.machine.id for node in self._nodes} | self._joining.keys()
        self._joining |= {one.id: asyncio.create_task(self._join(one)) for one in alive if one.id not in present}

    async def _join(self, machine: Machine) -> Exception | None:
        try:
            node = self._new_node(machine)
            await node.open(self._spec, self._update_for(node), self._listing, self._replace)
        except (InputError, NodeLost) as failure:
            return failure
        finally:
            del self._joining[machine.id]
        self._nodes.append(node)
        return None

    def _update_for(self, node: Node) -> object:
        if not any(files is node.files for files, _ in self._updates):
            self._updates.append((node.files, share(self._listing.update(node.files, with_content=True))))
        return next(update for files, update in self._updates if files is node.files)

    def _replace(self, node: Node) -> None:
        _log.warning("warning: lost the node %s; its trials in flight will run again", node.machine.name)
        self._nodes.remove(node)
        self._start_joining([node.machine])


def _on_nodes(problem: Problem, names: list[str]) -> Problem:
    where = f"on the node {listed(names, 1)}"
    return Problem(f"{where}: {problem.place}" if problem.place else where, problem.cause, problem.fix)


TRIES = 3  # a trial may be what kills its node
LOCAL_CPUS = 4  # the machine that a local run's concurrency is meant for


@dataclass
class ClusterExecutor:
    local: LocalExecutor
    pool: NodePool
    calls: CallServer
    variants: frozenset[str]  # those that nodes answer for

    async def answer(self, key: Key, case: Case, request: str, account: Account) -> Transcript:
        if key[0] not in self.variants:
            return await self.local.answer(key, case, request, account)
        self.local.keep_attachments(case)
        try:
            transcript: Transcript = await self._on_a_node("answer", account, key, case, request)
        except NodeLost as loss:
            transcript = Transcript(variant=key[0], case_id=key[1], repeat=key[2], request=request, error=str(loss))
        transcript.may_cost_more |= key in self.calls.with_lost_costs
        return transcript

    async def grade(self, grading: Grading, account: Account) -> None:
        if not self.local.graders.run_user_code(grading.case):
            return await self.local.grade(grading, account)
        try:
            grading.grades, grading.second, stop = await self._on_a_node("grade", account, grading)
        except NodeLost as loss:
            grading.error, stop = str(loss), None
        grading.transcript.may_cost_more |= account.key in self.calls.with_lost_costs
        if stop:
            raise stop
        return None

    async def _on_a_node(self, work: str, account: Account, *args: object) -> Any:
        for _ in range(TRIES):
            try:
                async with self.calls.new_try(account) as try_id, self.pool.slot(work) as node:
                    return await node.channel.ask(work, try_id, *args)
            except NodeLost as loss:
                cause = str(loss)
        raise NodeLost(f"the node that it ran on was lost {TRIES} times: {cause}")


@asynccontextmanager
async def open_cluster(
    evaluation: Eval, folder: Path, local: LocalExecutor, concurrency: Concurrency, options: Options
) -> AsyncIterator[tuple[Executor, Concurrency]]:
    """An executor on the cluster's nodes, and how much it takes at once. `concurrency` is that of a local run."""
    assert options.ray
    await asyncio.to_thread(connect, options.ray)
    if not (alive := machines()):
        raise InputError(Problem(f"--ray {options.ray}", "no node of the cluster has a CPU", "start one that has"))
    variants = [v for v in evaluation.variants if v.id in local.apps and options_of(v.app).starts_processes]
    grades_there = evaluation.graders_run_code
    if not (variants or grades_there):
        yield local, concurrency
        return
    llm, cpus = local.context.llm, sum(machine.cpus for machine in alive)
    if not (llm.batching or evaluation.settings.limits.concurrency):
        answering = math.ceil(concurrency.answering * cpus / LOCAL_CPUS) if variants else concurrency.answering
        grading = math.ceil(concurrency.grading * cpus / LOCAL_CPUS) if grades_there else concurrency.grading
        concurrency = replace(concurrency, answering=answering, grading=grading)
    listing, calls = list_project(evaluation, folder, options), CallServer(llm, folder)
    spec = make_run_spec(evaluation, variants, folder, listing.root, options, llm)

    def new_node(machine: Machine) -> Node:
        """It takes only its own share, so that losing other nodes does not swamp it."""
        shares = {"answer": concurrency.answering, "grade": concurrency.grading}
        return Node(machine, calls, {work: math.ceil(width * machine.cpus / cpus) for work, width in shares.items()})

    pool, ended_well = NodePool(spec, listing, new_node), False
    try:
        await pool.open(alive)
        yield ClusterExecutor(local, pool, calls, frozenset(variant.id for variant in variants)), concurrency
        ended_well = True
    finally:
        await pool.close(keep=ended_well)
