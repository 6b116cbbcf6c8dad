"""Sends to the nodes whatever starts a process. Work that only waits for a model or a service gains nothing there."""

import asyncio
import math
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TypeVar, cast

from evalrunner.config import Eval
from evalrunner.errors import FatalError, InputError, Problem, cut_short
from evalrunner.records import Case, Json, Key, Transcript, Trial, total
from evalrunner.run.cluster.connection import Machine, NodeLost, connect, machines
from evalrunner.run.cluster.listing import list_project
from evalrunner.run.cluster.model_calls import CallServer, Spending
from evalrunner.run.cluster.nodes import Node, NodePool
from evalrunner.run.cluster.run_spec import make_run_spec
from evalrunner.run.concurrency import Concurrency
from evalrunner.run.executor import Executor, LocalExecutor, Options
from evalrunner.run.grading import GradingJob, ungraded
from evalrunner.run.plan import all_graders, runs_a_program

TRIES = 3  # a trial may be what kills its node
LOCAL_CPUS = 4  # the machine that a local run's concurrency is meant for

Row = TypeVar("Row", Transcript, Trial)


@dataclass
class ClusterExecutor:
    local: LocalExecutor
    pool: NodePool
    calls: CallServer
    variants: frozenset[str]  # those that nodes answer for

    async def answer(self, key: Key, case: Case, request: str, save: Callable[[Transcript], None]) -> Transcript:
        if key[0] not in self.variants:
            return await self.local.answer(key, case, request, save)
        self.local.answerer.keep_attachments(case)
        blank = partial(Transcript, variant=key[0], case_id=key[1], repeat=key[2], request=request, cost_usd=0.0)
        return await self._run("answer", (key, case, request), lambda error: blank(error=error), save)

    async def grade(self, job: GradingJob, save: Callable[[Trial], None]) -> Trial:
        if not any(map(runs_a_program, [*self.local.answerer.context.settings["graders"], *job.case.graders])):
            return await self.local.grade(job, save)
        return await self._run("grade", (job,), partial(ungraded, job), save)

    async def _run(
        self, work: str, args: tuple[object, ...], failed: Callable[[str], Row], save: Callable[[Row], None]
    ) -> Row:
        """The row that a node makes, which also bears the cost of any tries that were lost."""
        spending = Spending()
        try:
            row, stop = await self._tries(spending, work, args, failed)
            await spending.wait_for_lost_calls()
        except (FatalError, asyncio.CancelledError) as error:
            spending.write_off()
            if isinstance(error, FatalError):
                await spending.wait_for_lost_calls()
            if (wasted := spending.wasted_usd()) != 0:
                save(_plus(failed(cut_short(error)), wasted))
            raise
        finally:
            spending.close()
        row = _plus(row, spending.wasted_usd())
        if stop:
            save(row)
            raise stop
        return row

    async def _tries(
        self, spending: Spending, work: str, args: tuple[object, ...], failed: Callable[[str], Row]
    ) -> tuple[Row, FatalError | None]:
        for _ in range(TRIES):
            try:
                async with self.pool.slot(work) as node, self.calls.new_try(spending) as try_id:
                    return cast(tuple[Row, FatalError | None], await node.channel.ask(work, try_id, *args))
            except NodeLost as loss:
                cause = str(loss)
                spending.write_off()
        return failed(f"the node that it ran on was lost {TRIES} times: {cause}"), None


def _plus(row: Row, usd: float | None) -> Row:
    if usd == 0:
        return row
    if isinstance(row, Trial):
        return replace(row, judge_cost_usd=total([row.judge_cost_usd, usd]))
    return replace(row, cost_usd=total([row.cost_usd or 0.0, usd]))


@asynccontextmanager
async def open_cluster(
    evaluation: Eval, folder: Path, local: LocalExecutor, concurrency: Concurrency, options: Options
) -> AsyncIterator[tuple[Executor, Concurrency]]:
    """An executor on the cluster's nodes, and how much it takes at once. `concurrency` is that of a local run."""
    await asyncio.to_thread(connect, options.ray)
    if not (alive := machines()):
        raise InputError(Problem(f"--ray {options.ray}", "no node of the cluster has a CPU", "start one that has"))
    variants = [v for v in evaluation.variants if v.id in local.answerer.apps and _app_runs_code(v.app)]
    grades_there = any(map(runs_a_program, all_graders(evaluation)))
    if not (variants or grades_there):
        yield local, concurrency
        return
    llm, cpus = local.answerer.context.llm, sum(machine.cpus for machine in alive)
    if not (llm.batching or "concurrency" in evaluation.settings["limits"]):
        answering = math.ceil(concurrency.answering * cpus / LOCAL_CPUS) if variants else concurrency.answering
        grading = math.ceil(concurrency.grading * cpus / LOCAL_CPUS) if grades_there else concurrency.grading
        concurrency = replace(concurrency, answering=answering, grading=grading)
    listing, calls = list_project(evaluation, folder, options), CallServer(llm)
    spec = await make_run_spec(evaluation, variants, folder, listing.root, options, llm)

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


def _app_runs_code(app: Json) -> bool:
    has_tools = any(tool.keys() & {"function", "builtin"} for tool in app.get("tools", ()))
    return has_tools or runs_a_program(app)
