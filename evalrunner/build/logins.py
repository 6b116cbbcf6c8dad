"""What people paste when they cannot log in: a password, the link that they were sent, and their IP address."""

import re
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import IPv6Address

from evalrunner.store.key_forms import Span

_PASSWORD = re.compile(
    r"""(?ix) \b(?:pass\ ?(?:word|phrase|code)|passwd|pwd?)
    (?P<link> (?:\ (?:for|on|to)(?:\ [\w.@-]+){1,3}?)? \ (?:is|was)(?:\ (?:now|still|just|set\ to))?:?\ +
      | \ ?[:=]\ * | \ (?:to|as|of|-)\ | \ )
    (?: ["'`\u201c\u2018](?P<quoted>[^"'`\u201d\u2019\n]{4,60})["'`\u201d\u2019]
      | (?P<bare>[^\s"'\[]{3,99}[^\s"'.,;:)?]) )"""
)
_CODE = re.compile(
    r"(?i)\b(?:pin|otp|(?:one-time|verification|login|2fa|reset) code)"
    r"(?: code| number)?(?: is| was|:)? (\d{4,8})\b"
)
_SAID_OF_A_PASSWORD = """
about absent accurate active after again alphanumeric already also always back because before being blank both broken
case change complex confidential correct could current different difficult does down easy empty enough error essential
even expire fine forever forgot forgotten from gone good hard have hidden identical important inactive incorrect
insecure insufficient into invalid just known like link long longer lost lowercase mandatory maybe more much must
necessary need neither never none nothing obsolete okay only optional outdated over please private quite random rather
ready recent reset right rubbish safe same secret secure sent short should similar simple some somehow something
sometimes somewhere still stolen strong stuck such sufficient temporary than that their them then there this unique
unknown unsafe uppercase used valid very visible weak were what when where which will with within without would wrong
your
"""
_ORDINARY = re.compile(
    rf"(?:{'|'.join(_SAID_OF_A_PASSWORD.split())}|[a-z-]{{2,}}(?:ed|ing|[ai]ble|[^fi]ly|less|tive))!*"
)

_URL = re.compile(
    r"""(?i)(?:\bhttps?://|(?<![\w./@-])(?:[\w-]{1,63}\.){1,5}[a-z]{2,10}/)[^\s<>"'\\)\]]*[^\s<>"'\\)\].,;!?]"""
)
_FOR_LOGGING_IN = re.compile(
    r"(?i)reset|magic|verif|confirm|activat|invit|recover|forgot|passw|log[_-]?in|sign[_-]?in|auth(?!or\b)|otp\b|unlock"
    r"|[?&#]\w*token="
)
_ANNOUNCED_LINK = re.compile(
    r"(?i)\b(?:reset|magic|log[ -]?in|sign[ -]?in|verification|activation|invite) link\b[^.\n]*\Z"
)
_SECRET_PARAMETER = re.compile(r"(?i)[?&#](?:\w*token|\w*code|key|otp|t|ticket)=[^&]{4}")
_OPAQUE = re.compile(r"(?<![A-Za-z\d%])(?=[A-Za-z\d]{8})(?:[A-Za-z]+\d+[A-Za-z\d]|\d+[A-Za-z]|[A-Za-z]{20})")

_OCTET = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_IP_4 = re.compile(rf"(?<![\w.])(?:{_OCTET}\.){{3}}{_OCTET}(?!\w|\.\d)")
_IP_6 = re.compile(
    r"(?i)(?<!\w)(?:(?<=v6:)|(?<![0-9a-f:]:))(?:[0-9a-f]{0,4}:){2,7}(?:(?:\d{1,3}\.){3}\d{1,3}|[0-9a-f]{1,4}|(?<=::))(?!\w)"
)
_AN_ADDRESS = re.compile(
    r"(?i)(?:\b|_)(?:ip(?:v4)?|address|addr|host|server|gateway|dns)\b(?:\W|\bis\b|\bwas\b){0,6}\Z|://\Z"
)
_A_VERSION = re.compile(
    r"(?i)(?:\b(?:versions?|ver|v|build|release|firmware|driver|update[ds]?|upgraded?|section|clause)\b"
    r"(?:\W|\b(?:is|was|to|from|number)\b){0,6}|[a-z]/|==)\Z"
)


def stated_passwords(text: str) -> Iterator[Span]:
    """In "my password is sunflower", but not in "my password is wrong"."""
    yield from (found.span(1) for found in _CODE.finditer(text))
    for found in _PASSWORD.finditer(text):
        value, is_stated = found["quoted"] or found["bare"], bool(re.search(r"\b(?:is|was)\b|[:=]", found["link"]))
        is_unlike_a_word = re.search(r"[^\W\d]\d|\d[^\W\d]{3}|\d{5}|\w[!@#$%^&*_]\w|[a-z][A-Z]", value)
        is_new = found["link"] == " to " and re.search(
            r"(?i)\b(?:changed|set|reset|updated) \w+ \Z", _before(text, found)
        )
        is_word = _ORDINARY.fullmatch(value.lower()) or not value[0].isalnum() or text.startswith("'", found.end())
        if is_unlike_a_word or ((is_stated or is_new or found["quoted"]) and not is_word):
            yield found.span("quoted" if found["quoted"] else "bare")


def login_links(text: str) -> Iterator[Span]:
    """Those that let their holder in. A help page on resetting a password has no token."""
    for found in _URL.finditer(text) if "/" in text else ():
        path = found[0].split("://")[-1].partition("/")[2]
        is_for_logging_in = _FOR_LOGGING_IN.search(found[0]) or _ANNOUNCED_LINK.search(_before(text, found))
        if is_for_logging_in and (_SECRET_PARAMETER.search(path) or _OPAQUE.search(path)):
            yield found.span()


def ip_addresses(text: str) -> Iterator[Span]:
    for found in _IP_6.finditer(text) if text.count(":") > 1 else ():
        with suppress(ValueError):
            # Neither a slice such as [1::2], nor a name such as Face::add.
            if IPv6Address(found[0]) and len(found[0]) > 6 and re.search(r"\d", found[0]):
                yield found.span()
    for found in _IP_4.finditer(text):
        numbers, before = list(map(int, found[0].split("."))), _before(text, found)
        looks_like_a_version = _A_VERSION.search(before) or numbers[1:] == [0, 0, 0]
        looks_like_a_version = looks_like_a_version or (max(numbers) < 32 and numbers[:2] != [10, 0])
        if found[0] not in ("127.0.0.1", "0.0.0.0") and (_AN_ADDRESS.search(before) or not looks_like_a_version):
            yield found.span()


def _before(text: str, found: re.Match[str]) -> str:
    return text[max(0, found.start() - 60) : found.start()]
