"""Finds credentials by their form, or by the name in front of them. Ordinary words are never taken for one."""

import re
import string
from collections.abc import Callable

from ahocorasick_rs import BytesAhoCorasick, MatchKind

_SETTINGS = """
anthropic application database debugging description development disabled document documents embedding embeddings
external internal localhost 127.0.0.1 markdown messages openrouter postgres postgresql production products
security standard warnings
"""
_STORED = """
assistant baseline both_bad contains end_turn improved incomplete maximize max_tokens max_turns minimize pairwise
recorded rejected reverted synthetic thinking tool_calls tool_result tool_use truncated undecided
"""
_ORDINARY_WORDS = frozenset((_SETTINGS + _STORED).split())


def is_ordinary(value: str) -> bool:
    return value.lower() in _ORDINARY_WORDS


# Every stored line and every text on a page passes through here. So a full pattern is tried only where a quick search
# has found one of a few words or a long unbroken token. The patterns allow for JSON's escapes. Most are kept as text,
# since compiling them all would slow down every command's start.

Span = tuple[int, int]

SHORTEST = 8  # anything shorter turns up in ordinary text
_LONG = 20
_LONGEST_TOKEN = 10_000  # a longer one is a file in base64
_LONG_TOKEN = b"x" * _LONG
_AS_TOKENS = bytes(ord("x" if chr(n) in string.ascii_letters + string.digits + "_-+/.@:" else " ") for n in range(256))
_WORDS = (
    *(b"key", b"token", b"secret", b"pass", b"pwd", b"auth", b"credential", b"bearer", b"sig"),
    *(b"://", b"cookie", b"private key", b"auth=(", b"auth(", b"curl"),
)
_HARMLESS_WORDS = (b"put_tokens", b"passed")  # in every stored trial; the longest match wins, so these are passed over
_find_words = BytesAhoCorasick([*_WORDS, *_HARMLESS_WORDS], MatchKind.LeftmostLongest).find_matches_as_indexes
_ORDINARY_TOKEN = re.compile(r":[\d.e-]++|[a-z]{1,14}+(?:_[a-z]{1,14}+)++")  # a number in JSON; a label or a name

# In each pattern, the group that matches says what else a credential must be: see _TESTS.
_IN_TOKEN = r"""(?ax)
    (?: (?<![\w-]) | (?<=\\[nrtbf]) | (?<=\\u00..) | (?<=\dm) | (?<=%[0-9A-F]{2}) )
    (?: (?P<branded>
            (?: sk-(?:ant|proj|svcacct|admin|or|lf|live|test)- | [sr]k_(?:live|test)_ | whsec_ | gh[pousr]_ | AIza
              | github_pat_ | gl(?:pat|dt|rt|ptt)- | xox[abeprs]- | xapp- | GOCSPX- | lsv2_(?:pt|sk)_ | pypi-AgE
              | shp(?:at|ss|ca|pa)_ | do[por]_v1_ | sq0(?:atp|csp)- | dckr_pat_ | sb_secret_ | lin_api_ | ATATT3
              | sntry[su]_ | glsa_ | hv[sb]\. | ya29\.(?:c\.)? | SG\.[\w-]{16,}\. | eyJ[\w-]{8,}\.eyJ[\w-]+\.
            ) [\w-]{12,}
          | (?:AKIA|ASIA)[A-Z0-9]{16}(?![\w+/]) | dapi[0-9a-f]{32} )
      | (?P<prefixed>
            (?: sk[-_] | hf_ | gsk_ | xai- | pplx- | r8_ | npm_ | tvly- | pcsk_ | nvapi- | fw_ | csk- | ntn_ | sbp_
              | phx_ | pat-(?:na|eu)\d- | xkeysib- ) [\w-]{17,} )
      | services/T\w+/B\w+/(?P<slack>\w{8,})
      | (?:webhookb2|webhooks|webhook|hooks)/(?:[\w@-]{1,80}/){0,6}(?P<webhook>[\w-]{20,})
      | (?:bot)?(?P<telegram>\d{8,10}:AA[\w-]{30,})
    )"""
_PRIVATE_KEY = r"""(?ax) PRIVATE\ KEY(?:\ BLOCK)?-----(?:\s|\\+[nr])+
    (?:[\w-]+:\ [^\n\\]+(?:\s|\\+[nr])+)*
    (?P<body>[\w+/=]{16,}(?:(?:\s|\\+[nr])+(?:[\w+/=]{16,}|[\w+/=]+(?=(?:\s|\\+[nr])*-----END)))*)"""
_IN_URL = r"""://(?:[^\s/:@"'\\]{0,100}:(?P<password>[^\s/"'\\\[<]{4,300})|(?P<user>[\w-]{20,200}))@[\w\[]"""
_AUTH_PAIR = r"""(?i)auth=?\(\\*["'][^"']{1,100}["'], ?\\*["'](?P<password>[^\s"'\\\[]{8,300})\\*["']\)"""
_CURL_USER = r"""curl\b[^\n]{0,500}?[ '](?:-u|--user)(?:', '| \\*["']?)[\w.@-]+:(?P<password>[^\s"'\\\[]{8,300})"""
_COOKIE = r"""(?ix) cookie\\*["']?[:,](?:\ b?\\*["']?|\\*["'])
    (?P<cookie>[\w.-]+=[^\s"'\\;\[<]*(?:;\ ?[\w.-]+=[^\s"'\\;\[<]*)*)"""

_NAME_END = re.compile(r"""(?aix) (?: key | token | secret | pass(?:word|wd|phrase)? | pwd | credentials? | bearer
    | sig(?:nature)? | auth(?:ori[sz](?:ation|ed)|entication)? ) (?![a-z])""")
_NAME_START = r"(?a)(?:[A-Za-z]+ |[?&;])?(?:(?<!\\)[\w-]+)?\Z"
_ASSIGNED = r"""(?x) (?:\\*["']\]?)?
    (?P<sign> \ ?(?::=|=>|[:=])(?:\ |\t|\\t){0,8} | (?<=["']),\ ?(?=b?\\*["'][^"']{8,2000}["']\))
            | (?:(?<=-key')|(?<=-token')|(?<=-secret')|(?<=-password')),\ (?='[^-]) | %3D | >(?=[^\s<]{8,2000}</) )
    (?:b?\\*(?P<quote>["']))? (?i:(?:bearer|basic|token|bot|key|api-?key)\ +)?
    (?P<value> (?(quote) [^\s"'\\\[]+ | (?:[^\s"'\\\[\]&;,<>(){}`=:]+[=:]*){1,4} ) ) (?P<next>.?)"""
_STATED = r"""(?ax) (?P<words>(?:[:,]?\ [A-Za-z]{1,12}){0,3}?) :?\ \(?\\*["'`]?
    (?P<value>\w[\w+/.~-]{10,}[\w+/~-]=*)"""
_PASSWORD_NAME = r"(?i)(?:pass(?:word|wd|phrase)|[_-]pass|pwd)\Z"
_CERTAIN_NAME = rf"""(?x) [A-Z]_(?:KEY|TOKEN)\Z | (?i: {_PASSWORD_NAME[4:]} | (?:
      (?:api|access|account|secret|private|subscription|signing|encryption|master|auth|functions)[ _-]?key
    | (?:^|[^a-z_-]|api|access|auth|refresh|bearer|session|security|private|bot|vault|id)[ _-]?token
    | secret | authorization | credentials? | bearer | [_-]auth | [?&;](?:key|sig|[\w-]*signature) )\Z )"""
_HARMLESS_NAME = r"""(?ix) (?: (?<![_-])pass | (?<![?&;])sig | ^(?![?&;]).*signature
    | (?:cache|page|next|continuation|sync|idempotency|primary|foreign|partition|sort|object|public|publishable|s3)
      [ _-]?(?:key|token) )\Z"""
_OF_SOMETHING_ELSE = r"(?i)\b(?:id|request|commit|hash|user|order|ticket|in|at|from|to|of|on)\b"
_PLACEHOLDER = r"""(?x) ^(?:[<{*]|\$[{(A-Za-z_][A-Za-z_]*\b|%[(s]|\.*/[a-z]+/|~/) | :// | \.\.\. | … | \*\*\*
    | (?i: xxxx | ^your | [_-]here$ | redacted | placeholder | changeme )
    | (?i: ^(?:my|the|db|new|old|user)?[_-]?(?:pass|password|passwd|pwd|secret|token|key)$ )
    | ^[A-Za-z_]+(?:\.[A-Za-z_]+)+\d?$ | ^[A-Z]+\d?(?:_[A-Z]+\d?)+$"""
# Outside quotes, this is a variable or a class.
_NAME_IN_CODE = r"(?!.*\d{3})[\w.]*(?:[a-z]Key|Credential|Auth|Token[A-Z]|_(?:key|token|secret|auth|header)\b)[\w.]*"
_IDENTIFIER = r"[0-9a-f]{16}$|\d{4}-\d\d-\d\d|(?:req|msg|call|toolu|resp|chatcmpl|run|file|cus|pk)[_-]"


def find_keys(text: str) -> list[Span]:
    """In order, and with no overlaps."""
    if len(text) <= SHORTEST:
        return []
    folded = text.encode("ascii", "replace").lower()  # a byte for each character
    spans, done = _in_tokens(text, folded) if len(text) >= _LONG else [], 0
    for n, start, _ in _find_words(folded):
        if n < len(_WORDS) and start >= done and (span := _FINDERS.get(_WORDS[n], _after_name)(text, start)):
            spans.append(span)
            done = span[1] if _WORDS[n] != b"curl" else done  # other options come before the password
    return _merged(spans) if spans else spans


def _merged(spans: list[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start < merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged


def _in_tokens(text: str, folded: bytes) -> list[Span]:
    tokens, end = folded.translate(_AS_TOKENS) + b" ", 0
    spans: list[Span] = []
    while (start := tokens.find(_LONG_TOKEN, end)) >= 0:
        end = tokens.find(b" ", start)
        if end - start <= _LONGEST_TOKEN and not _ORDINARY_TOKEN.fullmatch(text, start, end):
            spans += filter(None, map(_tested, re.compile(_IN_TOKEN).finditer(text, start, end)))
    return spans


def _by_pattern(pattern: str) -> Callable[[str, int], Span | None]:
    return lambda text, at: _tested(re.compile(pattern).match(text, at))


def _tested(found: re.Match[str] | None) -> Span | None:
    if found and (group := found.lastgroup) and _TESTS.get(group, bool)(found[group]):
        return found.span(group)
    return None


def _after_name(text: str, at: int) -> Span | None:
    """The value in `api_key=VALUE`, `"password": "VALUE"` or `the token VALUE has expired`."""
    if not (word := _NAME_END.match(text, at)):
        return None
    assigned, stated = (re.compile(pattern).match(text, word.end()) for pattern in (_ASSIGNED, _STATED))
    if not (assigned or stated):
        return None
    before = re.compile(_NAME_START).search(text, max(0, at - 40), at)
    name = (before[0] if before else "") + word[0]
    if re.search(_HARMLESS_NAME, name):
        return None
    if assigned and (value := _assigned_key(name, assigned)):
        return assigned.start("value"), assigned.start("value") + len(value)
    return stated.span("value") if stated and _is_stated_key(name, stated) else None


def _assigned_key(name: str, found: re.Match[str]) -> str | None:
    value: str = found["value"] if found["quote"] else found["value"].rstrip(".:?")
    is_code = not found["quote"] and (found["next"] in ("(", "[") or re.fullmatch(_NAME_IN_CODE, value[:200]))
    if len(value) < SHORTEST or is_code or not _may_be_key(value):
        return None
    if re.search(_PASSWORD_NAME, name):
        # A plain word counts only as a setting, not in "Password: required" or `connect(password=given)`.
        is_setting = (
            found["next"] != " " if found["quote"] else found["sign"] == "=" and found["next"] not in (",", ")")
        )
        is_word = re.fullmatch(r"[^\W\d]+(?:-[^\W\d]+)*", value) and not is_random(value)
        return value if not is_word or (is_setting and len(value) >= 10 and "pass" not in value.lower()) else None
    if re.search(_CERTAIN_NAME, name):
        return value if is_random(value) or (len(value) >= 12 and _has_letters_and_digits(value)) else None
    return value if _is_long_and_random(value) else None


def _is_stated_key(name: str, found: re.Match[str]) -> bool:
    value = found["value"]
    if (
        re.search(_OF_SOMETHING_ELSE, found["words"])
        or re.fullmatch(_NAME_IN_CODE, value[:200])
        or not _may_be_key(value)
    ):
        return False
    if not found["words"] and name.endswith("Bearer"):
        return _has_letters_and_digits(value) or is_random(value) or len(value) >= _LONG
    return is_random(value) if re.search(_CERTAIN_NAME, name) and len(value) >= 16 else _is_long_and_random(value)


def _may_be_key(value: str) -> bool:
    return value.isascii() and not (_is_placeholder(value) or re.match(_IDENTIFIER, value))


def _is_placeholder(value: str) -> bool:
    return is_ordinary(value) or bool(re.search(_PLACEHOLDER, value))


def _has_letters_and_digits(value: str) -> bool:
    return bool(re.search(r"\d", value) and re.search("[A-Za-z]", value))


def is_random(value: str) -> bool:
    """Whether it has a stretch that is no word, number, or name such as getUserById2. A UUID counts."""
    parts = re.findall(r"[A-Za-z0-9]{8,}", value)
    return not all(re.fullmatch(r"[a-z]*+(?:[A-Z][a-z]++)*+[A-Z]{0,4}\d{0,2}|[A-Z]+|\d+", part) for part in parts)


def _is_long_and_random(value: str) -> bool:
    """Where the name leaves doubt. Hashes and UUIDs have only one case."""
    return len(value) >= _LONG and value not in (value.lower(), value.upper()) and is_random(value)


_TESTS: dict[str, Callable[[str], bool]] = {
    "branded": lambda key: not re.search(r"(?i)x{8}|your|[_-]here$", key),
    "prefixed": lambda key: is_random(key) and not _is_placeholder(key),
    "slack": lambda key: not _is_placeholder(key),
    "webhook": is_random,
    "password": lambda key: not _is_placeholder(key),
    "user": is_random,
    "cookie": lambda pairs: is_random(pairs) or (len(pairs) >= _LONG and _has_letters_and_digits(pairs)),
}
_FINDERS = {
    b"://": _by_pattern(_IN_URL),
    b"cookie": _by_pattern(_COOKIE),
    b"private key": _by_pattern(_PRIVATE_KEY),
    b"auth=(": _by_pattern(_AUTH_PAIR),
    b"auth(": _by_pattern(_AUTH_PAIR),
    b"curl": _by_pattern(_CURL_USER),
}
