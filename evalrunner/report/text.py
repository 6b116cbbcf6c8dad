"""Keeps users' and models' text as text in every format, and writes numbers the same way everywhere.

Right-to-left text is isolated, so that it cannot reorder what stands around it.
"""

import math
import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from evalrunner.records import as_text
from evalrunner.store import SECRETS
from evalrunner.wording import percentage

UNKNOWN = "n/a"
LONGEST_CELL = 32_000  # Excel holds 32,767 characters, and spills the rest into a row of its own

_ENOUGH_OF_A_KEY = 2000  # characters, to know one by its form; searching all of a long text is slow
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ufffe\uffff]")
_PLAIN_WORD = re.compile(r"[\w.-]*", re.ASCII)
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_])")
_MARKDOWN_BLOCK = re.compile(r"^(\d+(?=[.)]( |$))|(?=[-+=#](?!\d)))")  # ends where a list or heading would begin
# GitHub finds mentions, references, addresses and emoji after it has undone backslashes.
_MARKDOWN_LINKS = re.compile(r"(?i)[@#](?=\S)|:(?=[^\s\d])|\bwww(?=\.)|\bgh(?=-\d)")
_FORMULA = re.compile(r"[\t\r\n]|\s*([=@＝＠＋－]|[+-](?![\d.]+\Z))")


def printable(text: str) -> str:
    """For a terminal: escape codes and other control characters are shown, not obeyed."""
    if text.isprintable():
        return text
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def html(text: str) -> str:
    """For HTML, between tags or in a quoted attribute."""
    text = SECRETS.hide(text)
    if not ("&" in text or "<" in text or ">" in text or '"' in text or "'" in text):
        return text  # most text, found much more quickly than by replacing
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return text.replace('"', "&#34;").replace("'", "&#39;")


def fragment(text: str) -> str:
    """For a value in a link's address, after the #."""
    text = SECRETS.hide(text)
    return text if _PLAIN_WORD.fullmatch(text) else quote(text, safe="", errors="replace")


def xml(text: str) -> str:
    """For XML, which cannot hold most control characters even as references."""
    return printable(html(text))


def markdown(text: str) -> str:
    """For one line or table cell of GitHub's Markdown: no markup, link, image or mention."""
    line = printable(" ".join(SECRETS.hide(text).split()))
    line = _MARKDOWN_BLOCK.sub(r"\1\\", _MARKDOWN_SYNTAX.sub(r"\\\g<0>", line))
    return _MARKDOWN_LINKS.sub(r"\g<0>&#8203;", line)


def spreadsheet(value: Any) -> str:
    """For a CSV cell: what would run as a formula gets a leading apostrophe. A signed number stays a number."""
    text = clip(text, LONGEST_CELL) if len(text := as_text(value)) > LONGEST_CELL else SECRETS.hide(text)
    if not text.isprintable():
        text = clip(printable(text.replace("\r\n", "\n")), LONGEST_CELL)
    return "'" + text if _FORMULA.match(text) else text


def clip(text: str, length: int) -> str:
    """Secrets are hidden first, since half of one would no longer be found."""
    if len(text) <= length:
        return text
    return SECRETS.hide(SECRETS.hide_known(text)[: length + _ENOUGH_OF_A_KEY])[: length - 3] + "..."


def percent(share: float | None) -> str:
    return UNKNOWN if share is None else percentage(share)


def points(difference: float | None) -> str:
    """A difference of scores in percentage points, with its sign: 0.031 -> +3.1."""
    return UNKNOWN if difference is None else f"{difference * 100:+.1f}" if difference else "0.0"


def percent_range(ci: Sequence[float] | None) -> str:
    return f"{percent(ci[0])} to {percent(ci[1])}" if ci else UNKNOWN


def points_range(ci: Sequence[float] | None) -> str:
    return f"{points(ci[0])} to {points(ci[1])}" if ci else UNKNOWN


def dollars(amount: float | None) -> str:
    """Cents, or two significant digits of anything smaller."""
    if amount is None:
        return UNKNOWN
    decimals = max(2, 1 - math.floor(math.log10(abs(amount)))) if amount else 2
    return f"{'-' if amount < 0 else ''}${abs(amount):,.{min(decimals, 8)}f}"


def seconds(duration: float | None) -> str:
    if duration is None:
        return UNKNOWN
    if duration < 0.9995:
        return f"{duration * 1000:.0f} ms" if duration >= 0.001 else "<1 ms"
    if duration < 120:
        return f"{duration:.1f} s"
    return f"{duration / 60:.0f} min" if duration < 7200 else f"{duration / 3600:.1f} h"


def number(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:,.0f}"


def moment(iso: str) -> str:
    """A stored time, to the minute."""
    return f"{iso[:10]} {iso[11:16]} UTC"


# Hebrew, Arabic and the other right-to-left scripts, and the marks that force that direction.
_RTL = "\u0590-\u08ff\u200f\u202b\u202e\u2067\ufb1d-\ufdff\ufe70-\ufefe\U00010800-\U00010fff\U0001e800-\U0001efff"
_ANY_RTL = re.compile(f"[{_RTL}]")
_QUOTATION = re.compile(r"""("(?:[^"\\]|\\.)*"|“[^“”]*”|`[^`]*`|(?<!\w)'[^'\n]*'(?!\w))""")
_RTL_WORDS = re.compile(f"([{_RTL}](?:[{_RTL}\\d _.\u200c\u200d-]*[{_RTL}])?)")


def has_rtl(text: str) -> bool:
    return not text.isascii() and _ANY_RTL.search(text) is not None


def isolated(value: str) -> str:
    """HTML for a name or a value inside a sentence."""
    return f"<bdi>{html(value)}</bdi>" if has_rtl(value) else html(value)


def isolated_text(value: str) -> str:
    """The same where there can be no markup: a tooltip, SVG text or an <option>."""
    return f"\u2068{value}\u2069" if has_rtl(value) else value


def sentence(text: str) -> str:
    """HTML for a reason or a message that has values inside it. Each quotation keeps its own direction."""
    if not has_rtl(text):
        return html(text)
    parts = _QUOTATION.split(SECRETS.hide(text))  # a secret could not be found once it was cut up
    is_rtl = _reads_right_to_left("".join(parts[::2]))
    parts[::2] = map(html if is_rtl else _with_words_isolated, parts[::2])
    parts[1::2] = [html(part[0]) + isolated(part[1:-1]) + html(part[-1]) for part in parts[1::2]]
    return f"<bdi dir='{'rtl' if is_rtl else 'ltr'}'>{''.join(parts)}</bdi>"


def _reads_right_to_left(text: str) -> bool:
    """The first letter is not enough, since an English sentence may begin with a name."""
    letters = [has_rtl(character) for character in text if character.isalpha()]
    return bool(letters) and letters[0] and 2 * sum(letters) > len(letters)


def _with_words_isolated(text: str) -> str:
    return "".join(map(isolated, _RTL_WORDS.split(text)))
