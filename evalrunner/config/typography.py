"""Differences between texts that a reader would not count. Accents and superscripts do count, so this is not NFKC."""

import unicodedata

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
    text = text.replace("\r\n", "\n")
    if text.isascii():
        return text
    for typographic, usual in _PLAIN:  # many times faster than `translate`
        text = text.replace(typographic, usual)
    return composed(text)


def caseless(text: str, *, turkish: bool = False) -> str:
    """İ is the capital of i. In Turkish, I is the capital of ı."""
    if text.isascii() and not turkish:
        return text.lower()
    return composed((text.replace("I", "ı") if turkish else text).casefold().replace("i\u0307", "i"))
