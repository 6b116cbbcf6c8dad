"""The nodes that are at work on a run. One that is lost is replaced, if its machine is still there."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from evalrunner.errors import FatalError, InputError, Problem
from evalrunner.run.cluster.connection import Machine, NodeLost, share
from evalrunner.run.cluster.node import Node
from evalrunner.run.cluster.order import Order
from evalrunner.run.cluster.shipment import Listing, pack

_log = logging.getLogger(__name__)


class Pool:
    def __init__(self, order: Order, listing: Listing, new_node: Callable[[Machine], Node]) -> None:
        self._order, self._listing, self._new_node = share(order), listing, new_node
        self._parcels: list[tuple[Listing | None, object]] = []  # by what a node has already
        self._nodes: list[Node] = []
        self._joining: dict[str, asyncio.Task[Exception | None]] = {}

    async def open(self, first: list[Machine]) -> None:
        """Raises InputError if a node cannot do the work. One that has just died is left out."""
        self._invite(first)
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

    def _invite(self, alive: list[Machine]) -> None:
        present = {node.machine.id for node in self._nodes} | self._joining.keys()
        self._joining |= {one.id: asyncio.create_task(self._join(one)) for one in alive if one.id not in present}

    async def _join(self, machine: Machine) -> Exception | None:
        try:
            node = self._new_node(machine)
            await node.open(self._order, self._parcel_for(node), self._listing, self._replace)
        except (InputError, NodeLost) as failure:
            return failure
        finally:
            del self._joining[machine.id]
        self._nodes.append(node)
        return None

    def _parcel_for(self, node: Node) -> object:
        if not any(has is node.has for has, _ in self._parcels):
            self._parcels.append((node.has, share(pack(self._listing, node.has))))
        return next(parcel for has, parcel in self._parcels if has is node.has)

    def _replace(self, node: Node) -> None:
        _log.warning("warning: lost the node %s; its trials in flight will run again", node.machine.name)
        self._nodes.remove(node)
        self._invite([node.machine])


def _on_nodes(problem: Problem, names: list[str]) -> Problem:
    where = f"on the node {names[0]}" + (f" and {len(names) - 1} more" if names[1:] else "")
    return Problem(f"{where}: {problem.place}" if problem.place else where, problem.cause, problem.fix)
