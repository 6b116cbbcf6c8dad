"""For `--reuse`: the relayed calls of an earlier run. Each serves once, and only its own case and repeat."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from evalrunner.records import Key
from evalrunner.store import read_lines
from evalrunner.store.calls import CALLS, Call
from evalrunner.store.files import reading
from evalrunner.wording import count


class _Place(NamedTuple):
    request: str
    offset: int | None  # None if the call has no reply that may be replayed


class EarlierCalls:
    """It holds only where each reply is. It keeps count of why a call was not replayed."""

    def __init__(self, folder: Path, skipped: Collection[Key]) -> None:
        """`skipped` are the trials that are to be asked afresh."""
        self._path, self._skipped = folder / CALLS, skipped
        self._trials: dict[tuple[str, int], dict[str, list[_Place]]] = defaultdict(dict)  # and then by variant
        self._used: set[tuple[str, int]] = set()  # offsets, with the variant that took each
        self._replayed, self._saved_usd, self._reasons = 0, 0.0, Counter[str]()
        restarted = set[Key]()
        for offset, call in read_lines(self._path, Call):
            if not (key := call.key) or call.role != "app":
                continue
            if call.restart:  # the replies before it stand until others take their place: a fixed crash is free
                restarted.add(key)
            elif call.relayed:
                places = self._trials[key[1:]].setdefault(key[0], [])
                if key in restarted:
                    restarted.remove(key)
                    places.clear()
                places.append(_Place(call.request, None if call.reply is None else offset))

    def take(self, key: Key, request: str, restored: Callable[[Call], Call | None], *, is_afresh: bool) -> Call | None:
        if is_afresh or key in self._skipped:
            return self._none("the trial failed, and is asked afresh")
        if not (places := self._places(key)):
            return self._none("the earlier run has no relayed call for this case and repeat")
        if not (same := [place.offset for place in places if place.request == request]):
            return self._none("the request has changed, or its address")
        if not (whole := [offset for offset in same if offset is not None]):
            return self._none("the earlier call failed or was cut off")
        if (offset := next((offset for offset in whole if (key[0], offset) not in self._used), None)) is None:
            return self._none("the earlier trial made this request fewer times")
        self._used.add((key[0], offset))
        if not (call := restored(self._read(offset))):
            return self._none("the earlier reply has a hidden secret that cannot be restored")
        self._replayed, self._saved_usd = self._replayed + 1, self._saved_usd + (call.original_usd or 0.0)
        return call

    def already_took(self, call: Call) -> None:
        """For a resumed run, where a reply that was replayed before must not serve again."""
        if (key := call.key) and call.replayed:
            same = (place.offset for place in self._places(key) if place.request == call.request)
            if unused := [offset for offset in same if offset is not None and (key[0], offset) not in self._used]:
                self._used.add((key[0], unused[0]))

    def of_trial(self, key: Key) -> Iterator[Call]:
        places = self._trials.get(key[1:], {}).get(key[0], ())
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

    def _none(self, why: str) -> Call | None:
        self._reasons[why] += 1
        return None
