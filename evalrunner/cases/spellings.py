"""Differences between texts that a reader would ignore, and tags and labels that were typed in more than one way.

Accents and superscripts do count, so this is not NFKC.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

from evalrunner.cases.rows import quoted
from evalrunner.errors import Problem
from evalrunner.records import Json

# The plain character first, then those that stand for it.
ALIKE = (
    "'‘’‚‛ʼ",
    '"“”„‟«»',
    " \u00a0\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a\u202f\u205f\u3000",
    "-‐‑–−",
)
_INVISIBLE = "\u00ad\u200b\u200e\u200f\u2060\ufeff"
_PLAIN = [(other, group[0]) for group in ALIKE for other in group[1:]] + [("…", "..."), *((c, "") for c in _INVISIBLE)]


def composed(text: str) -> str:
    """With each letter and its combining accent as one character."""
    return unicodedata.normalize("NFC", text)


def plain(text: str) -> str:
    """With the quotes, spaces and hyphens of a keyboard, composed accents and Unix line ends."""
    if "\r" in text:
        text = text.replace("\r\n", "\n")
    if text.isascii():
        return text
    for typographic, usual in _PLAIN:
        if typographic in text:  # many times faster than `translate`, or than a `replace` that finds nothing
            text = text.replace(typographic, usual)
    return composed(text)


def caseless(text: str, *, turkish: bool = False) -> str:
    """İ is the capital of i. In Turkish, I is the capital of ı."""
    if text.isascii() and not turkish:
        return text.lower()
    return composed((text.replace("I", "ı") if turkish else text).casefold().replace("i\u0307", "i"))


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
