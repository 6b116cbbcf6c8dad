"""Calls in both directions between the driver and a node, over anything that carries messages in order."""

import asyncio
import itertools
from collections.abc import Callable, Iterable
from typing import Any, Literal

Message = tuple[Literal["call", "cancel", "return", "raise"], int, Any]  # with the call's number


class Channel:
    """One end. The other end's calls go to the async methods of `served`, which start in the order of sending."""

    def __init__(self, served: object, send: Callable[[Message], None]) -> None:
        self._served, self._send = served, send
        self._numbers = itertools.count()
        self._asked: dict[int, asyncio.Future[Any]] = {}
        self._serving: dict[int, asyncio.Task[None]] = {}
        self._closed_by: Exception | None = None

    async def ask(self, method: str, *args: object) -> Any:
        """What the method returns or raises. Cancelling this cancels it too."""
        if self._closed_by:
            raise self._closed_by
        number = self.tell(method, *args)
        self._asked[number] = asyncio.get_running_loop().create_future()
        try:
            return await self._asked[number]
        except asyncio.CancelledError:
            self._send(("cancel", number, None))
            raise
        finally:
            del self._asked[number]

    def tell(self, method: str, *args: object) -> int:
        """Make a call without waiting for its end."""
        number = next(self._numbers)
        self._send(("call", number, (method, args)))
        return number

    def receive(self, messages: Iterable[Message]) -> None:
        for kind, number, content in messages:
            asked = self._asked.get(number)
            if kind == "call":
                self._serving[number] = asyncio.create_task(self._serve(number, *content))
            elif kind == "cancel" and number in self._serving:
                # Soon, so that a task which has not begun gets as far as its own cleaning up.
                asyncio.get_running_loop().call_soon(self._serving[number].cancel)
            elif kind in ("return", "raise") and asked and not asked.done():
                (asked.set_result if kind == "return" else asked.set_exception)(content)

    async def close(self, error: Exception) -> None:
        """Every call of ours, now or later, raises `error`, and those of the other end are abandoned."""
        self._closed_by = error
        for asked in self._asked.values():
            if not asked.done():
                asked.set_exception(error)
        await asyncio.sleep(0)  # calls that were just received still begin: one may be a charge to the budget
        for task in self._serving.values():
            task.cancel()
        await asyncio.gather(*self._serving.values(), return_exceptions=True)

    async def _serve(self, number: int, method: str, args: tuple[object, ...]) -> None:
        try:
            self._send(("return", number, await getattr(self._served, method)(*args)))
        except Exception as error:
            self._send(("raise", number, error))
        finally:
            del self._serving[number]
