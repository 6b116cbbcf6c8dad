"""The model calls of earlier runs, to replay. Each serves once, and only its own case and repeat."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec

from evalrunner.records import Key
from evalrunner.store import read_lines
from evalrunner.store.calls import CALLS, Call, Payer, Role
from evalrunner.store.files import reading
from evalrunner.wording import count

T = TypeVar("T")


class _Place(NamedTuple):
    payer: Payer
    request: str
    offset: int | None  # None if the call has no reply that may be replayed


class EarlierCalls:
    """It holds only where each reply is. It keeps count of why a call was not replayed."""

    def __init__(self, folders: Sequence[Path], own_roles: Collection[Role], skipped: Collection[Key] = ()) -> None:
        """The first folder is preferred. `skipped` are the trials that must make new calls.

        Relayed calls always count. The gateway's own count if they are of `own_roles`.
        """
        self._path, self._older_folders, self._skipped = folders[0] / CALLS, folders[1:], skipped
        self.own_roles = own_roles
        self._trials: dict[tuple[str, int], dict[str, list[_Place]]] = defaultdict(dict)  # and then by variant
        self._used: set[tuple[str, int]] = set()  # offsets, with the variant that took each
        self._replayed, self._saved_usd, self._reasons = 0, 0.0, Counter[str]()
        restarted, relayed = set[Key](), set[Key]()
        for offset, call in read_lines(self._path, Call):
            if call.relayed and call.role != "app":  # a grader's
                continue
            if not (key := call.key) or not (call.restart or call.relayed or (call.role in own_roles and call.request)):
                continue
            places = self._trials[key[1:]].setdefault(key[0], [])
            if call.restart and call.role == "app" and key in relayed:
                restarted.add(key)  # the replies before it stand until others take their place: a fixed crash is free
                continue
            if call.restart or (call.relayed and key in restarted):
                places[:] = [place for place in places if place.payer != call.payer]
            if call.relayed:
                relayed.add(key)
                restarted.discard(key)
            if not call.restart:
                places.append(_Place(call.payer, call.request, None if call.reply is None else offset))

    @cached_property
    def _older(self) -> "EarlierCalls | None":
        """They are read only when a call is missing here."""
        return EarlierCalls(self._older_folders, self.own_roles) if self._older_folders else None

    def take(
        self, key: Key, payer: Payer, request: str, restored: Callable[[Call], T | None], *, is_retry: bool
    ) -> T | None:
        is_retry = is_retry or key in self._skipped
        found = "the trial failed before, so it makes new calls" if is_retry else self._next(key, payer, request)
        if isinstance(found, Call) and (reply := restored(found)):
            self._replayed, self._saved_usd = self._replayed + 1, self._saved_usd + (found.original_usd or 0.0)
            return reply
        lost = "the earlier reply has a hidden secret that cannot be restored"
        self._reasons[lost if isinstance(found, Call) else found] += 1
        return None

    def _next(self, key: Key, payer: Payer, request: str) -> Call | str:
        """The next call to replay, or why there is none. A request's replies all come from one run."""
        places = [place for place in self._places(key) if place.payer == payer]
        same = [place.offset for place in places if place.request == request]
        if whole := [offset for offset in same if offset is not None]:
            if (offset := next((offset for offset in whole if (key[0], offset) not in self._used), None)) is None:
                return "the earlier trial made this request fewer times"
            self._used.add((key[0], offset))
            return self._read(offset)
        if self._older and isinstance(found := self._older._next(key, payer, request), Call):
            return found
        if not places:
            return "the earlier run has no such call for this case and repeat"
        return "the earlier call failed or was cut off" if same else "the request has changed, or its address"

    def already_took(self, call: Call) -> None:
        """For a resumed run, where a reply that was replayed before must not serve again."""
        if (key := call.key) and call.replayed:
            self._next(key, call.payer, call.request)

    def of_answer(self, key: Key) -> Iterator[Call]:
        """The calls that made this trial's answer, in the first run."""
        places = (place for place in self._trials.get(key[1:], {}).get(key[0], ()) if place.payer[0] != "judge")
        return (self._read(place.offset) for place in places if place.offset is not None)

    def account(self) -> list[str]:
        """How many calls it replayed, and why it did not replay the others."""
        if not (total := self._replayed + self._reasons.total()):
            return []
        saved = f", which saved ${self._saved_usd:.4f}" if self._saved_usd else ""
        reasons = (f"  {times:,} not replayed: {why}" for why, times in self._reasons.most_common())
        return [f"replayed {self._replayed:,} of {count(total, 'model call')}{saved}", *reasons]

    def _places(self, key: Key) -> list[_Place]:
        """A new variant, as after a change of model, may still share some stages with the earlier ones."""
        variants = self._trials.get(key[1:], {})
        return variants.get(key[0]) or [place for places in variants.values() for place in places]

    def _read(self, offset: int) -> Call:
        with reading(self._path), self._path.open("rb") as file:
            file.seek(offset)
            return msgspec.json.decode(file.readline(), type=Call)
