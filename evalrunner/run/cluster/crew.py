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
from evalrunner.errors import FatalError, InputError, Problem
from evalrunner.records import Case, Json, Key, Transcript, Trial, total
from evalrunner.run.answering import CutShort
from evalrunner.run.bench import Bench, Crew, Options
from evalrunner.run.cluster.connection import Machine, NodeLost, connect, machines
from evalrunner.run.cluster.desk import Desk, Tab
from evalrunner.run.cluster.node import Node
from evalrunner.run.cluster.order import make_order
from evalrunner.run.cluster.pool import Pool
from evalrunner.run.cluster.shipment import graders_of, list_project
from evalrunner.run.grading import ungraded
from evalrunner.run.schedule import Widths

TRIES = 3  # a trial may be what kills its node
LOCAL_CPUS = 4  # the machine that a local run's widths are meant for

Row = TypeVar("Row", Transcript, Trial)


@dataclass
class Cluster:
    local: Bench
    pool: Pool
    desk: Desk
    variants: frozenset[str]  # those that nodes answer for

    async def answer(self, key: Key, case: Case, request: str) -> Transcript:
        if key[0] not in self.variants:
            return await self.local.answer(key, case, request)
        self.local.answerer.keep_attachments(case)
        blank = partial(Transcript, variant=key[0], case_id=key[1], repeat=key[2], request=request, cost_usd=0.0)
        return await self._run("answer", (key, case, request), lambda error: blank(error=error))

    async def grade(self, case: Case, transcript: Transcript, earlier: Trial | None, twice: bool) -> Trial:
        if not any(map(_grader_runs_code, [*self.local.answerer.context.settings["graders"], *case.graders])):
            return await self.local.grade(case, transcript, earlier, twice)
        return await self._run("grade", (case, transcript, earlier, twice), partial(ungraded, transcript, earlier))

    async def _run(self, work: str, args: tuple[object, ...], failed: Callable[[str], Row]) -> Row:
        """The row that a node makes, which also bears the cost of any tries that were lost."""
        tab = Tab()
        try:
            return _plus(await self._tries(tab, work, args, failed), await tab.wasted_usd())
        except CutShort as cut:
            raise CutShort(cut.error, _plus(cast(Row, cut.row), await tab.wasted_usd())) from cut
        except FatalError as error:
            if (wasted := await tab.wasted_usd()) == 0:
                raise
            raise CutShort(error, _plus(failed(f"cut short: {error}"), wasted)) from error
        finally:
            tab.close()

    async def _tries(self, tab: Tab, work: str, args: tuple[object, ...], failed: Callable[[str], Row]) -> Row:
        for _ in range(TRIES):
            try:
                async with self.pool.slot(work) as node, self.desk.ticket(tab) as ticket:
                    return cast(Row, await node.line.ask(work, ticket, *args))
            except NodeLost as loss:
                cause = str(loss)
                tab.write_off()
        return failed(f"the node that it ran on was lost {TRIES} times: {cause}")


def _plus(row: Row, usd: float | None) -> Row:
    if usd == 0:
        return row
    if isinstance(row, Trial):
        return replace(row, judge_cost_usd=total([row.judge_cost_usd, usd]))
    return replace(row, cost_usd=total([row.cost_usd or 0.0, usd]))


@asynccontextmanager
async def open_cluster(
    evaluation: Eval, folder: Path, local: Bench, widths: Widths, options: Options
) -> AsyncIterator[tuple[Crew, Widths]]:
    """A crew of the cluster's nodes, and how much it takes at once. `widths` are those of a local run."""
    await asyncio.to_thread(connect, options.ray)
    if not (alive := machines()):
        raise InputError(Problem(f"--ray {options.ray}", "no node of the cluster has a CPU", "start one that has"))
    variants = [v for v in evaluation.variants if v.id in local.answerer.apps and _app_runs_code(v.app)]
    grades_there = any(map(_grader_runs_code, graders_of(evaluation)))
    if not (variants or grades_there):
        yield local, widths
        return
    llm, cpus = local.answerer.context.llm, sum(machine.cpus for machine in alive)
    if not (llm.batching or "concurrency" in evaluation.settings["limits"]):
        answering = math.ceil(widths.answering * cpus / LOCAL_CPUS) if variants else widths.answering
        grading = math.ceil(widths.grading * cpus / LOCAL_CPUS) if grades_there else widths.grading
        widths = replace(widths, answering=answering, grading=grading)
    listing, desk = list_project(evaluation, folder, options), Desk(llm)
    order = await make_order(evaluation, variants, folder, listing.root, options, llm)

    def new_node(machine: Machine) -> Node:
        """It takes only its own share, so that losing other nodes does not swamp it."""
        shares = {"answer": widths.answering, "grade": widths.grading}
        return Node(machine, desk, {work: math.ceil(width * machine.cpus / cpus) for work, width in shares.items()})

    pool, ended_well = Pool(order, listing, new_node), False
    try:
        await pool.open(alive)
        yield Cluster(local, pool, desk, frozenset(variant.id for variant in variants)), widths
        ended_well = True
    finally:
        await pool.close(keep=ended_well)


def _app_runs_code(app: Json) -> bool:
    has_tools = any(tool.keys() & {"function", "builtin"} for tool in app.get("tools", ()))
    return has_tools or app["type"] in ("python", "command")


def _grader_runs_code(spec: Json) -> bool:
    return spec["type"] in ("python", "command")
