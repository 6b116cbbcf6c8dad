"""What every case file is read into."""

import re
from functools import lru_cache
from typing import Any, NamedTuple

from evalrunner.records import Json


class Row(NamedTuple):
    place: str  # file:line
    values: Json
    spelled: Json | None = None  # `values` with numbers as they were typed (1.10), where that could differ

    def as_typed(self, name: str) -> Any:
        """A scalar as the text that was typed; a list or mapping with the types of its values."""
        value = self.values.get(name)
        return as_typed(value, self.spelled.get(name) if self.spelled else value)


def as_typed(value: Any, spelling: Any) -> Any:
    if not isinstance(value, bool | int | float):
        return value
    return spelling if isinstance(spelling, str) else str(value).lower()


@lru_cache(maxsize=4096)
def column_key(name: str) -> str:
    """What two spellings of one header have in common: `Customer Name` and `customer_name`."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())
