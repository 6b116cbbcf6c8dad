"""Finding personal data and keys in text, offline. Libraries decide what is a phone, card or bank number."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from importlib import import_module
from typing import NamedTuple

import phonenumbers
from stdnum import iban, luhn
from stdnum.us import ssn

from evalrunner.build.dates import dates_in
from evalrunner.build.logins import ip_addresses, login_links, stated_passwords
from evalrunner.store.key_forms import find_keys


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
# What no checksum confirms is known by the word before it.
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
    """As the patterns expect it, with ASCII digits and dashes and with spaces between words. Nothing moves."""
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
