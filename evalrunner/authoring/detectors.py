"""Finds personal data, login details and keys, offline: by the name of a column, and in free text.

Libraries decide what is a phone number, a card number or a key.
"""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from importlib import import_module
from ipaddress import IPv6Address
from typing import Any, NamedTuple

import phonenumbers
from stdnum import iban, luhn
from stdnum.us import ssn

from evalrunner.cases import json_in
from evalrunner.records import Json
from evalrunner.store.key_forms import Span, find_keys

# Headers are compared in lower case, with only their letters.
_PERSON = (
    "(?:requeste[rd]|requestor|submitter|reporter|assignee|customer|cust|client|contact|user|sender|recipient|author"
    "|agent|caller|patient|member|passenger|traveller|traveler|guest|employee|student|holder|owner|visitor|buyer|lead"
    "|applicant|person|teammate|subscriber|creator|beneficiary|payee|from|createdby|openedby|assignedto|requestedfor)s?"
)
_NAME = re.compile(
    rf"(?:{_PERSON}(?:display)?|first|last|middle|full|given|family|sur|maiden|nick|legal|preferred|your|fore|billing"
    r"|shipping|shipto|billto|supplied|^web|^f|^l|^vor|^nach)name$|name(?:first|last|oncard)$"
    r"|^(?:nom|prenom|nombre|apellidos?|nome|cognome)$"
)
_NOT_A_PERSON = re.compile(
    r"(?:product|tool|file|function|model|repo|company|organi[sz]ation|project|brand)[a-z]*name$"
)
_PERSON_HEADER = re.compile(rf"(?:ticket|case|primary|end|assigned)?{_PERSON}")
_ADDRESS = re.compile(
    r"(?:address|addr|street(?:name)?|zip|zipcode|postcode|postalcode|shipto|billto|adresse|anschrift|strasse|direccion"
    r"|^plz)(?:line)?$"
)
_OTHER_ADDRESS = re.compile(r"(?:mail|(?<!sh)ip|ipv|mac|web|site|wallet|remote|server|host|contract|memory)addr|^gzip")
_BIRTH = re.compile(r"(?:dateofbirth|birthdate|birthday|^born|^dob|dob$|geburtsdatum|nacimiento|naissance)")
_BESIDE_A_NAME = frozenset({"email", "emailaddress", "phone", "phonenumber", "dob", "dateofbirth", "birthdate"})
_NOBODY = re.compile(
    r"(?i)(?:.*[\s_-])?(?:support|team|agent|bot|assistant|admin|system|customer|user|visitor|services?|desk)[\s\d]*"
    r"|guest|unknown|unassigned|anonymous|none|null|n/a"
)
_EMAIL_IN_A_NAME = re.compile(r"[<(]?[^\s<(]{1,64}@\S+")


def folded(text: str) -> str:
    """In lower case and without accents, as people often type a name."""
    if text.isascii():
        return text.lower()
    return "".join(char for char in unicodedata.normalize("NFKD", text.casefold()) if not unicodedata.combining(char))


def personal_values(row: Json) -> Iterator[tuple[str, str]]:
    """Each NAME, ADDRESS and BIRTH_DATE with its value: in the columns, and in the data or JSON text within them."""
    waiting: list[tuple[str | None, Any]] = [(None, row)]
    for parent, value in waiting:
        if isinstance(value := json_in(value), list | tuple):
            waiting += [(parent, item) for item in value]
        elif isinstance(value, dict):
            waiting += [(_letters(str(key)), item) for key, item in value.items()]
            for key, item in value.items():
                header = _with_context(_letters(str(key)), parent, value)
                for text in item if isinstance(item, list) else [item]:
                    yield from _personal(header, text)


def _with_context(header: str, parent: str | None, record: Json) -> str:
    """A bare `name` is a person's as a column, or among a person's fields. Elsewhere it is a tool's or a product's."""
    if header == "name":
        is_a_persons = parent is None or _PERSON_HEADER.fullmatch(parent) or record.get("role") == "user"
        return "fullname" if is_a_persons or not _BESIDE_A_NAME.isdisjoint(map(_letters, map(str, record))) else header
    if parent and header in ("first", "last", "full", "given", "family", "line"):
        return parent + header if header == "line" else header + parent
    return header


def _personal(header: str, value: Any) -> Iterator[tuple[str, str]]:
    kind = _kind_of(header)
    if not kind or isinstance(value, bool) or not isinstance(value, str | int) or json_in(value) is not value:
        return
    text = _EMAIL_IN_A_NAME.sub("", str(value)[:300]).strip(" \t\r\n\"'")  # as in Jo Bloggs <jo@example.com>
    if "://" in text or re.search(r"\[[A-Z_]+_\d+\]", text):  # a link, or redacted already
        return
    if kind in ("NAME", "PERSON"):
        if _is_a_name(text, is_announced=kind == "NAME"):
            yield "NAME", text
    elif re.search(r"\d|\w\s\w|[^\x00-\xff]", text) and not re.fullmatch(r"(?:\d+\.){3}\d+", text):
        yield kind, text


def _is_a_name(text: str, *, is_announced: bool) -> bool:
    """A column such as `Customer` may as well hold an id, or what the customer said."""
    words = text.split()
    if not (0 < len(words) <= 6 and any(map(str.isalpha, text))) or _NOBODY.fullmatch(text):
        return False
    is_written_as_one = not (words[0][0].islower() or words[-1][0].islower() or re.search(r"[\d_?!]|\w{3}\.$", text))
    return is_announced or is_written_as_one


@lru_cache(maxsize=4096)
def _kind_of(header: str) -> str | None:
    if _NAME.search(header) and not _NOT_A_PERSON.search(header):
        return "NAME"
    if _ADDRESS.search(header) and not _OTHER_ADDRESS.search(header):
        return "ADDRESS"
    if _BIRTH.search(header):
        return "BIRTH_DATE"
    return "PERSON" if _PERSON_HEADER.fullmatch(header) else None


@lru_cache(maxsize=4096)
def _letters(header: str) -> str:
    return re.sub(r"__c$|\((?:optional|required)\)|[^a-z]", "", folded(header[:200]))


Day = tuple[int | None, int, int]  # the year, if it is given; the month; the day

# How each month starts in English, German, French and Spanish.
_MONTHS = (
    *("jan|ene", "feb|fev", "mar", "apr|avr|abr", "may|mai", "jun|juin"),
    *("jul|juil", "aug|aou|ago", "sep", "oct|okt", "nov", "dec|dez|dic"),
)
_DAY, _MONTH = r"(?P<day>\d\d?)(?:st|nd|rd|th|er)?", r"(?P<month>[^\W\d_]{3,10})\.?"
_YEAR = r"(?:(?:,? de |,? |[,/.-])'?(?P<year>\d{4}|\d\d(?!:))(?!\d))?"
_IN_WORDS = [
    re.compile(rf"(?i)(?<!\d){_DAY}(?: of | de |\. |[ /.-])?{_MONTH}(?<![. ]){_YEAR}"),
    re.compile(rf"(?i)\b{_MONTH}(?: the |[ /-]){_DAY}(?!\w){_YEAR}"),
]
_IN_DIGITS = [
    re.compile(r"(?<![\d.])(\d{1,4})(?: ?[/.-] ?|[ 年])(\d\d?)(?: ?[/.-] ?|[ 月])(\d{1,4})(?!\d)"),
    re.compile(r"(?<!\w)((?:19|20)\d\d)(\d\d)(\d\d)(?!\w)"),
    re.compile(r"(?<!\w)(\d\d)(\d\d)((?:19|20)\d\d)(?!\w)"),
]


class Date(NamedTuple):
    start: int
    end: int
    readings: list[Day]  # 12/04/78 has two


def dates_in(text: str) -> Iterator[Date]:
    for pattern in _IN_DIGITS:
        for found in pattern.finditer(text):
            first, second, last = found.groups()
            orders = [(first, second, last)] if len(first) == 4 else [(last, first, second), (last, second, first)]
            days = [(_year(year), int(month), int(day)) for year, month, day in orders if len(year) in (2, 4)]
            if readings := [day for day in days if 1 <= day[1] <= 12 and 1 <= day[2] <= 31]:
                yield Date(*found.span(), readings)
    for pattern in _IN_WORDS:
        for found in pattern.finditer(text):
            if month := next((n for n, start in enumerate(_MONTHS, 1) if re.match(start, folded(found["month"]))), 0):
                yield Date(*found.span(), [(_year(found["year"]), month, int(found["day"]))])


def _year(digits: str | None) -> int | None:
    """Within its century, so that 78 is 1978."""
    return int(digits) % 100 if digits else None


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
    """Links that log in whoever opens them. A help page on resetting a password has no token."""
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


class Found(NamedTuple):
    start: int
    end: int
    kind: str
    value: str = ""  # that the text is a part or a spelling of, where that is known


# Thai to Myanmar, Khmer, and the scripts of China, Japan and Korea, in which no space comes before a number; and \n
# spelt out, as in a log.
_NO_WORD_BREAK = re.compile(r"[\u0e00-\u109f\u1780-\u17ff\u3000-\u9fff\uac00-\ud7af]+|\\[nrt]")
_FULL_WIDTH = {code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)}
_TO_ASCII = _FULL_WIDTH | str.maketrans("\u2010\u2011\u2012\u2013\u2212\u00a0\u2009\u202f", "-----   ")
_EMAIL = re.compile(r"\w[\w.%+'-]{0,63}(?:@|%40)[\w-]{1,63}(?:\.[\w-]{1,63}){0,8}\.[^\W\d_]{2,24}")
_CARD = re.compile(r"(?<!\d)(?<!\d\.)(?=([2-6]\d{12,18}|[2-6]\d{3}(?:[\s.-]{1,3}\d{3,6}){2,4})(?!\d))")
_IBAN = re.compile(r"(?i)(?<![a-z0-9])(?=([a-z]{2}\d\d(?:[ -]?[a-z0-9]){11,30}))")
_SSN = re.compile(r"(?<![\d-])\d{3}([ -])\d\d\1\d{4}(?![\d-])")
# Written as only a phone number is, whether or not such a number is in service.
_PHONE = re.compile(
    r"(?<![\w+-])(?<!\d\.)(?:\+\d(?:[ ().-]{0,2}\d){8,14}|(?:\(\d{3}\) ?|\d{3}[.-])\d{3}[.-]\d{4})(?![\d-])"
)
_NUMBER_WORDS = r"(?:[ _-]?(?:number|num|no|nr|id)\b\.?)?(?:\s|[:=#\"']|\bis\b|\bon\b|\bat\b|\bme\b){0,8}"
_DIGITS = r"(\+?\(?[A-Z]{0,4}\d(?:[ ().-]{0,2}\d){5,24})"
# A number that has no checksum is recognised by the word before it.
_ANNOUNCED = {
    "CARD": re.compile(rf"(?i:\bcard{_NUMBER_WORDS})(\d(?:[ -]?\d){{11,18}})"),
    "ACCOUNT": re.compile(rf"(?i:\b(?:account|acct|a/c|routing|sort code|ssn|passport){_NUMBER_WORDS}){_DIGITS}"),
    "PHONE": re.compile(rf"(?i:\b(?:(?:tele)?phone|tel|mobile|cell|fax|call|whatsapp){_NUMBER_WORDS}){_DIGITS}"),
}
_IS = r"(?:\s|[:=#\"'(),-]|\b(?:is|are|was|were|of|on|in|number|code|date|the back)\b){0,12}"
_CVV = re.compile(
    rf"(?i)\b(?:cv[vc]2?|ccv|csc|security (?:code|number)|card (?:verification|code)|digits on the back)"
    rf"{_IS}(\d{{3,4}})(?![\d/])"
)
_MONTH_AND_YEAR = r"(?:0?[1-9]|1[0-2]) ?[/.-] ?(?:20)?\d\d(?![/.-]?\d)"
_EXPIRY = re.compile(
    rf"(?i)\b(exp(?:iry|ires?|ired|iring|iration)?\.?|(?:valid|good) (?:thru|through|until|to)){_IS}"
    rf"({_MONTH_AND_YEAR}|(?:0[1-9]|1[0-2])[2-4]\d\b|(?:jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)[a-z]* 20\d\d\b)"
)
_AFTER_A_CARD = re.compile(rf"[\s,;|]{{1,3}}({_MONTH_AND_YEAR})(?:[\s,;|]{{1,3}}(\d{{3,4}})\b)?")
_OF_A_CARD = re.compile(r"(?i)\b(?:card|cv[vc]|visa|mastercard|amex)")
_BORN = re.compile(rf"(?i)\b(?:born|dob|d\.o\.b\.?|date of birth|birth ?date|birthday){_IS}(?:the )?\Z")
_DATE = re.compile(r"\d{4}-\d\d-\d\d\b|\d\d?[.-]\d\d?[.-]\d{4}\b")
_PLUGINS = (
    *("aws", "azure_storage_key", "discord", "github_token", "gitlab_token", "mailchimp"),
    *("pypi_token", "sendgrid", "slack", "square_oauth", "stripe", "telegram_token", "twilio"),
)
_REST_OF_KEY = re.compile(r"[\w+/=-]*(?:\.[\w+/=-]+)*", re.ASCII)
# Those that detect-secrets lacks, marks only the start of, or takes quadratic time to find.
_OTHER_KEYS = [
    re.compile(pattern)
    for pattern in (
        r"(?s)(-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,9}-----.*?(?:-----END [A-Z ]{0,50}-----|\Z))",
        r"(?<![\w-])((?:sk-|[sr]k_(?:test|live)_|AIza|github_pat_|hf_|npm_|whsec_)(?=[a-z_-]{0,200}[A-Z\d])[\w-]{20,})",
        r"(?i)\b(?:bearer|authorization: basic) (?=[a-z]{0,200}[^a-z\s])([\w.~+/=-]{16,})",
        r"(?<![\w-])(eyJ[\w=-]+\.[\w=-]+(?:\.[\w=-]+)?)",
        r"://[^\s:/@]{1,100}:([^\s/@]{1,200})@",
        r"(?i)(?:password|passwd|passcode|secret|token|(?:api|access|secret)[ _-]?key)[\"']? ?(?:[:=]| is:?) ?[\"']?"
        r"(?=[^\s\"']{0,200}[\d!@$%^&*_]\w|[^\s\"']{0,200}\d)([^\s\"',;]{5,}[^\s\"',;.])",
    )
]


def find_all(text: str, regions: Sequence[str]) -> Iterator[Found]:
    """Finds may overlap. The surest kinds come first."""
    plain = _plain(text)
    for spelling in dict.fromkeys([text, plain]):  # a password may have any character in it
        yield from _keys(spelling)
    if "@" in plain or "%40" in plain:
        yield from (Found(*found.span(), "EMAIL") for found in _EMAIL.finditer(plain))
        in_other_scripts = (found for found in _EMAIL.finditer(text) if not _EMAIL.search(_plain(found[0])))
        yield from (Found(*found.span(), "EMAIL") for found in in_other_scripts)
    yield from (Found(*span, "LINK") for span in login_links(plain))
    if (digits := sum(map(str.isdigit, plain))) >= 3:
        yield from (Found(*span, "IP") for span in ip_addresses(plain))
        yield from _card_details(plain)
        born = (date for date in dates_in(plain) if _BORN.search(plain, max(0, date.start - 40), date.start))
        yield from (Found(date.start, date.end, "BIRTH_DATE") for date in born)
    if digits >= 6:
        yield from _numbers(plain, regions)


def _card_details(text: str) -> Iterator[Found]:
    yield from (Found(*found.span(1), "CVV") for found in _CVV.finditer(text))
    is_about_a_card = _OF_A_CARD.search(text) or _CARD.search(text)  # a coupon expires too
    expiries = (found for found in _EXPIRY.finditer(text) if is_about_a_card or found[1].lower().rstrip(".") == "exp")
    yield from (Found(*found.span(2), "EXPIRY") for found in expiries)


def _plain(text: str) -> str:
    """As the patterns expect it, with ASCII digits and dashes and with spaces between words. Offsets stay the same."""
    return _NO_WORD_BREAK.sub(lambda found: " " * len(found[0]), text).translate(_TO_ASCII)


def _numbers(text: str, regions: Sequence[str]) -> Iterator[Found]:
    yield from _checked(text, _IBAN, iban.is_valid, "ACCOUNT")
    for card in _checked(text, _CARD, _is_card, "CARD"):
        yield card
        if rest := _AFTER_A_CARD.match(text, card.end):
            yield from (Found(*rest.span(n), kind) for n, kind in enumerate(("EXPIRY", "CVV"), 1) if rest[n])
    yield from (Found(*found.span(), "ACCOUNT") for found in _SSN.finditer(text) if ssn.is_valid(found[0]))
    phones = [phone for region in regions for phone in phonenumbers.PhoneNumberMatcher(text, region)]
    yield from (Found(phone.start, phone.end, "PHONE") for phone in phones)
    starts = {phone.start for phone in phones}
    yield from (Found(*found.span(), "PHONE") for found in _PHONE.finditer(text) if found.start() not in starts)
    for kind, pattern in _ANNOUNCED.items():
        yield from (Found(*found.span(1), kind) for found in pattern.finditer(text) if not _DATE.match(found[1]))


def identity(kind: str, text: str, regions: Sequence[str]) -> str:
    """What all spellings of one value have in common."""
    if kind == "PHONE":
        for region in regions:
            for phone in phonenumbers.PhoneNumberMatcher(text, region):
                return phonenumbers.format_number(phone.number, phonenumbers.PhoneNumberFormat.E164)
    if kind in ("PHONE", "CARD", "ACCOUNT"):
        return re.sub(r"[\W_]", "", _plain(text)).upper()
    return text if kind in ("KEY", "LINK") else text.casefold().replace("%40", "@")


def _checked(text: str, pattern: re.Pattern[str], is_valid: Callable[[str], bool], kind: str) -> Iterator[Found]:
    """A number may run on into the next word, such as an expiry date, so shorter stretches are tried too."""
    for found in pattern.finditer(text):
        ends = [word.end() for word in re.finditer(r"\w+", found[1])]
        if length := next((end for end in reversed(ends) if is_valid(found[1][:end])), None):
            yield Found(found.start(), found.start() + length, kind)


def _is_card(text: str) -> bool:
    digits = re.sub(r"\D", "", text)
    return 13 <= len(digits) <= 19 and luhn.is_valid(digits)


def _keys(text: str) -> Iterator[Found]:
    yield from (Found(*span, "KEY") for span in (*find_keys(text), *stated_passwords(text)))
    for pattern in _OTHER_KEYS:
        yield from (Found(*found.span(1), "KEY") for found in pattern.finditer(text))
    for pattern in _vendor_patterns():
        for found in pattern.finditer(text):
            rest = _REST_OF_KEY.match(text, found.end())
            yield Found(found.start(), (rest or found).end(), "KEY")


@cache
def _vendor_patterns() -> list[re.Pattern[str]]:
    """Only the patterns of detect-secrets are used: its scanner can try a key on the vendor's server."""
    from detect_secrets.plugins.base import RegexBasedDetector

    modules = [import_module(f"detect_secrets.plugins.{name}") for name in _PLUGINS]
    kinds = [kind for kind in RegexBasedDetector.__subclasses__() if import_module(kind.__module__) in modules]
    return [pattern for kind in kinds for pattern in kind().denylist]
