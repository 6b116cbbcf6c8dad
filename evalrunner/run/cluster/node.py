"""One node, as the driver sees it during one run."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from evalrunner.run.cluster.connection import Actor, Machine, NodeLost
from evalrunner.run.cluster.desk import Desk
from evalrunner.run.cluster.line import Line, Message
from evalrunner.run.cluster.shipment import Listing

START_TIMEOUT_S = 60
CLOSE_TIMEOUT_S = 10

# A climb opens a run for each candidate. Between runs a node keeps its actor and files, and then gets only the edits.
_RESTING: dict[str, tuple[Actor, Listing]] = {}


class Node:
    def __init__(self, machine: Machine, desk: Desk, slots: dict[str, int]) -> None:
        self.machine, self.load = machine, 0
        self.slots = {work: asyncio.Semaphore(count) for work, count in slots.items()}
        self.lost: NodeLost | None = None
        self.has: Listing | None
        self._actor, self.has = _RESTING.pop(machine.id, None) or (Actor(machine), None)
        self._outbox: asyncio.Queue[Message] = asyncio.Queue()
        self._carrier: asyncio.Task[None] | None = None
        self.line = Line(desk, self._outbox.put_nowait)

    async def open(self, order: object, parcel: object, listing: Listing, on_loss: Callable[["Node"], None]) -> None:
        try:
            await self._greet()
            await self._actor.call("open", order, parcel)
        except BaseException:
            self._actor.kill()
            raise
        self.has, self._carrier = listing, asyncio.create_task(self._carry(on_loss))

    async def close(self, *, keep: bool) -> None:
        assert self._carrier and self.has
        self._carrier.cancel()
        await self.line.cut(NodeLost("the run is over"))
        try:
            with suppress(NodeLost, TimeoutError):
                await asyncio.wait_for(self._actor.call("close"), CLOSE_TIMEOUT_S)
                if keep:
                    _RESTING[self.machine.id] = self._actor, self.has
        finally:
            if self.machine.id not in _RESTING:
                self._actor.kill()

    async def _greet(self) -> None:
        try:
            await asyncio.wait_for(self._actor.call("greet"), START_TIMEOUT_S)
        except TimeoutError as error:  # Ray itself would keep trying
            raise NodeLost(f"Ray started no process there in {START_TIMEOUT_S} s; its logs say why") from error

    async def _carry(self, on_loss: Callable[["Node"], None]) -> None:
        try:
            async with asyncio.TaskGroup() as both_ways:
                both_ways.create_task(self._send())
                both_ways.create_task(self._receive())
        except ExceptionGroup as failures:
            self.lost = NodeLost(str(failures.exceptions[0]))
            self._actor.kill()  # one that is only cut off must not go on working
            on_loss(self)
            await self.line.cut(self.lost)

    async def _send(self) -> None:
        while True:
            messages = [await self._outbox.get()]
            messages += [self._outbox.get_nowait() for _ in range(self._outbox.qsize())]
            await self._actor.call("deliver", messages)

    async def _receive(self) -> None:
        while True:
            self.line.receive(await self._actor.call("collect"))
