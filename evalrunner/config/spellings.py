"""Tags and labels that were typed in more than one way."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

from evalrunner.cases.problems import quoted
from evalrunner.config.typography import caseless, plain
from evalrunner.errors import Problem
from evalrunner.records import Json

_FULL_WIDTH = re.compile("[\uff00-\uffef]+")


def usual_spellings(names: Iterable[str]) -> dict[str, str]:
    """For each name, the commonest of those that differ from it only in case, spacing, typography or a final period."""
    usual: dict[str, str] = {}
    by_count = sorted(Counter(names).items(), key=lambda item: (-item[1], item[0] != _folded(item[0]), item[0]))
    return {name: usual.setdefault(_folded(name), name.strip()) for name, _ in by_count}


def unify_tags(rows: Sequence[Json]) -> list[Problem]:
    """A gate on `safety` must not miss the case tagged `Safety`. Returns a warning for each change."""
    usual = usual_spellings(tag for row in rows for tag in row.get("tags", ()) if tag)
    warnings = []
    for row in (row for row in rows if row.get("tags")):
        written = [tag for tag in row["tags"] if tag and usual[tag]]
        row["tags"] = list(dict.fromkeys(usual[tag] for tag in written))
        for tag in (tag for tag in written if usual[tag] != tag.strip()):
            cause = f"the tag {quoted(tag)} is counted as {quoted(usual[tag])}"
            warnings.append(Problem(row["place"], cause, "spell it the same way everywhere"))
    return warnings


def _folded(name: str) -> str:
    return " ".join(caseless(plain(_FULL_WIDTH.sub(_narrowed, name))).split()).removesuffix(".")


def _narrowed(found: re.Match[str]) -> str:
    """NFKC is kept from the rest, where it would turn 10² into 102."""
    return unicodedata.normalize("NFKC", found[0])
