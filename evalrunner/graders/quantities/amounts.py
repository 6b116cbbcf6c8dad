"""Whether a phrase that starts or ends with a number is in a text whole: `$5` is not in `$50`."""

import re

from evalrunner.graders.quantities.units import CURRENCY_SIGNS, YEAR, leading_scale, leading_unit

_STARTS_WITH_A_NUMBER = re.compile(rf"[-+]?[{CURRENCY_SIGNS}]?\.?\d")
_ENDS_WITH_A_SYMBOL = re.compile(r"\d ?([A-Za-zµμ]{1,2})\Z")  # as in 5 m
_DIGITS = re.compile(r"\d*")
_NEARBY = 24
_SIGN_BEFORE = re.compile(r"(?:(?<![A-Za-z\d)\]%-])-|[\d√^]|\^[{(]-?|\\sqrt\{|\}\{|frac\{)\Z")
_DIGITS_BEFORE = re.compile(rf"(?:\d[.']|(?<![\d.])\d+:|(?<![\w.])\.|(?<![A-Za-z\d])-[{CURRENCY_SIGNS}])\Z")
# Two numbers joined by a dash, a slash or a comma are one quantity. Three are a date or a list, with parts to find.
_JOINED_BEFORE = re.compile(rf"([\dA-Z][-/,])?(?<!\d)\d+([-/,])[{CURRENCY_SIGNS}]?\Z")
_GROUP_BEFORE = re.compile(r"(?<![\d.,])\d{1,3}(?:[, ]\d{2,3})*[, ]\Z")
_DIGITS_AFTER = re.compile(
    r"\d|[.:']\d|(?:,\d\d)*[, ]\d{3}(?!\d)|[eE][-+]?\d|[\^²³¹⁰-⁻¼-¾⅐-⅞π√]| \d\d?/\d"
    r"| ?[×x*] ?10[\^²³¹⁰-⁻]| ?\\(?:times|sqrt|pi|d?frac)"
)
_JOINED_AFTER = re.compile(rf"([-/,])[{CURRENCY_SIGNS}]?\d+(\1\d)?")
# A time, a phone number or an IP address is no amount, so what is joined to it does not change it.
_NO_AMOUNT = re.compile(r"\d\d?(?::\d\d)+|\d+(?:-\d+){2,}|\d+(?:\.\d+){3}")
_ZEROS = re.compile(r"(?:\.0{1,2}|[,:]00)(?!\d)")


def has_whole(text: str, phrase: str) -> bool:
    at = text.find(phrase)
    while at >= 0:
        end = at + len(phrase)
        if _stands_whole(text[max(0, at - _NEARBY) : at], phrase, text[end : end + _NEARBY]):
            return True
        digits = _DIGITS.match(text, at)
        at = text.find(phrase, max(at + 1, digits.end() if digits else 0))
    return False


def _stands_whole(before: str, phrase: str, after: str) -> bool:
    if _NO_AMOUNT.fullmatch(phrase):
        marks = "[.:]" if ":" in phrase else r"\."
        before, after = re.sub(r"(?<!\d)0\Z", "", before), after.removeprefix(":00")  # as in 09:15:00
        return not (re.search(rf"\d{marks}?\Z", before) or re.match(rf"{marks}?\d|,\d{{3}}", after))
    if re.fullmatch(YEAR, phrase):  # of a date such as 20.07.1969, or at an end of 1969-1972
        before = re.sub(rf"(?:\b\d\d?\.\d\d?\.|\b{YEAR}-)\Z", "", before)
        after = re.sub(rf"\A-{YEAR}\b", "", after)
    starts, ends = _STARTS_WITH_A_NUMBER.match(phrase), phrase[-1].isdigit()
    if starts and _is_continuation(before, phrase):
        return False
    if ends and _goes_on(phrase, after):
        return False
    if (symbol := _ENDS_WITH_A_SYMBOL.search(phrase)) and _is_another_unit(symbol[1], after):
        return False
    left = _JOINED_BEFORE.search(before) if starts else None
    right = _JOINED_AFTER.match(after) if ends and not _ZEROS.match(after) else None
    if left and right:
        return True
    return not (left and not left[1]) and not (right and not right[2])


def _is_continuation(before: str, phrase: str) -> bool:
    if _SIGN_BEFORE.search(before):
        return True
    is_a_group = re.match(r"\d{3}(?!\d)|\d\d,\d{3}", phrase) and _GROUP_BEFORE.search(before)
    is_a_part = re.match(r"\d+/\d", phrase) and re.search(r"\d \Z", before)  # of 1 1/2
    return phrase[0].isdecimal() and bool(is_a_group or is_a_part or _DIGITS_BEFORE.search(before))


def _goes_on(phrase: str, after: str) -> bool:
    """Zeros that change nothing may follow: $5 is in $5.00, and 2.5 in 2.50."""
    zeros = re.match("0+", after) if re.search(r"(?<![\d.])\d+\.\d\d?\Z", phrase) else _ZEROS.match(after)
    after = after[zeros.end() :] if zeros else after
    is_money = any(sign in phrase for sign in CURRENCY_SIGNS)
    return bool(_DIGITS_AFTER.match(after)) or leading_scale(after, is_money=is_money)[0] != 1


def _is_another_unit(symbol: str, after: str) -> bool:
    """5 kg is in "5 kgs", but 5 m is not in "5 miles" or "5 m²"."""
    units = leading_unit(symbol)[0] - {"min"}
    return bool(units and re.match(r"[A-Za-z²³]", after)) and units.isdisjoint(leading_unit(symbol + after)[0])
