"""Keeps right-to-left text from reordering what stands around it. Text without any passes through unchanged."""

import re

from evalrunner.report.text import html
from evalrunner.store import SECRETS

# Hebrew, Arabic and the other right-to-left scripts, and the marks that force that direction.
_RTL = "\u0590-\u08ff\u200f\u202b\u202e\u2067\ufb1d-\ufdff\ufe70-\ufefe\U00010800-\U00010fff\U0001e800-\U0001efff"
_ANY_RTL = re.compile(f"[{_RTL}]")
_QUOTATION = re.compile(r"""("(?:[^"\\]|\\.)*"|“[^“”]*”|`[^`]*`|(?<!\w)'[^'\n]*'(?!\w))""")
_RTL_WORDS = re.compile(f"([{_RTL}](?:[{_RTL}\\d _.\u200c\u200d-]*[{_RTL}])?)")


def has_rtl(text: str) -> bool:
    return not text.isascii() and _ANY_RTL.search(text) is not None


def isolated(value: str) -> str:
    """HTML for a name or a value that stands among other words."""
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
