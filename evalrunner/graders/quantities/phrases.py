"""Whether a text holds a phrase with its number whole: `$5` is not in `$50`, or in `$5 to $9`."""

import re

from evalrunner.graders.quantities.units import CURRENCY_SIGNS, YEAR, leading_scale, leading_unit

_STARTS_WITH_A_NUMBER = re.compile(rf"[-+]?[{CURRENCY_SIGNS}]?\.?\d")
_ENDS_WITH_A_SYMBOL = re.compile(r"\d ?([A-Za-zµμ]{1,2})\Z")  # as in 5 m
_ENDS_WITH_DECIMALS = re.compile(r"(?<![\d.])\d+\.\d\d?\Z")
_YEAR = re.compile(YEAR)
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

_LONGEST_RANGE = 80  # characters, with the words that introduce it
_AMOUNT = r"\d{1,15}(?:,\d{3}){0,4}(?:\.\d{1,15})?"
_RANGE = re.compile(
    rf"(?i)(?<![\w.,:/#{CURRENCY_SIGNS}-])(?P<between>between )?(?P<sign>[{CURRENCY_SIGNS}]?)(?P<low>{_AMOUNT})"
    rf"(?P<unit>%| ?[a-z]+)? (?(between)and|to) (?P=sign)(?P<high>{_AMOUNT})"
)
_JOINS_A_RANGE = re.compile(rf" (?i:and|to) [{CURRENCY_SIGNS}]?\d")
_KIND_OF_DAY = re.compile(r"(?i)\A (?:business|working|calendar)\b")
# "Extended from 14 to 30 days" and "fell $5 to $90" end at one amount. "Takes from 14 to 30 days" is a range.
_STARTS_A_CHANGE = re.compile(
    r"(?i)\b(?:from|by|up|down|r[io]se|gr[eo]w|f[ae]ll|drop|(?:in|de)creas|reduc|rais|chang|jump|climb|gain|add|round"
    r"|extend|convert|compar)(?:e?s|p?ed|p?ing|e|n)?\W+(?:\w+ )?\Z"
)
_STARTS_A_RANGE = re.compile(r"(?i)\b(?:(?:tak|rang|var[yi]|last|cost)\w*|anywhere|anything) from \Z")
_NO_UNITS = {"bc", "ad", "am", "pm"}  # they mark a year or a time, which may be joined to another
_SPAN_OF_YEARS = re.compile(rf"([{CURRENCY_SIGNS}]?)\b({YEAR})-({YEAR})\b")


def has_whole(text: str, phrase: str) -> bool:
    if not any(map(str.isdigit, phrase)):
        return phrase in text
    at = text.find(phrase)
    while at >= 0:
        end = at + len(phrase)
        before, after = text[max(0, at - _NEARBY) : at], text[end : end + _NEARBY]
        if _stands_whole(before, phrase, after) and not _is_one_end_of_a_range(text, at, end):
            return True
        digits = _DIGITS.match(text, at)
        at = text.find(phrase, max(at + 1, digits.end() if digits else 0))
    return False


def _stands_whole(before: str, phrase: str, after: str) -> bool:
    if _NO_AMOUNT.fullmatch(phrase):
        marks = "[.:]" if ":" in phrase else r"\."
        before, after = re.sub(r"(?<!\d)0\Z", "", before), after.removeprefix(":00")  # as in 09:15:00
        return not (re.search(rf"\d{marks}?\Z", before) or re.match(rf"{marks}?\d|,\d{{3}}", after))
    if _YEAR.fullmatch(phrase) and not _are_amounts(before + phrase + after, len(before)):
        # A year may be part of a date such as 20.07.1969, or one end of 1969-1972.
        before = re.sub(rf"(?:\b\d\d?\.\d\d?\.|\b{YEAR}-)\Z", "", before)
        after = re.sub(rf"\A-{YEAR}\b", "", after)
    starts, ends = _STARTS_WITH_A_NUMBER.match(phrase), phrase[-1].isdigit()
    if starts and _is_continuation(before, phrase):
        return False
    if ends and after and _goes_on(phrase, after):
        return False
    if (symbol := _ENDS_WITH_A_SYMBOL.search(phrase)) and _is_another_unit(symbol[1], after):
        return False
    left = _JOINED_BEFORE.search(before) if starts else None
    right = _JOINED_AFTER.match(after) if ends and not _ZEROS.match(after) else None
    if left and right:
        return True
    return not (left and not left[1]) and not (right and not right[2])


def _are_amounts(text: str, at: int) -> bool:
    """Whether the pair at `at` only looks like a span of years, as $1250-1999, 1250-1750 kg and 1500-2000 do."""
    for pair in _SPAN_OF_YEARS.finditer(text):
        if pair.start() <= at < pair.end():
            has_unit = leading_unit(text[pair.end() :])[0] - _NO_UNITS
            step = 10 if has_unit else 100  # a unit alone is not enough: "the 1939-1945 Second World War"
            return bool(pair[1]) or int(pair[2]) % step == int(pair[3]) % step == 0
    return False


def _is_one_end_of_a_range(text: str, start: int, end: int) -> bool:
    """For a range in words, such as "14 to 30 days". It needs a unit or a currency: "3 to 5" may be a ratio."""
    nearby = max(0, start - _LONGEST_RANGE), end + _LONGEST_RANGE
    if not _JOINS_A_RANGE.search(text, *nearby):  # much quicker to look for than a whole range
        return False
    for found in _RANGE.finditer(text, *nearby):
        has_low, has_high = (start <= found.start(side) < end for side in ("low", "high"))
        if has_low != has_high and _is_a_range(found) and not re.search(r"(?i)\b(?:to|and|between)\b", text[start:end]):
            return True
    return False


def _is_a_range(found: re.Match[str]) -> bool:
    before = found.string[max(0, found.start() - _LONGEST_RANGE) : found.start()]
    units = leading_unit(_KIND_OF_DAY.sub("", found.string[found.end() : found.end() + _NEARBY]))[0]
    if not (units or found["sign"]) or (found["unit"] and units.isdisjoint(leading_unit(found["unit"])[0])):
        return False
    if units & _NO_UNITS:
        return False
    low, high = (float(found[side].replace(",", "")) for side in ("low", "high"))
    is_a_change = not found["between"] and _STARTS_A_CHANGE.search(before) and not _STARTS_A_RANGE.search(before)
    return low < high and not is_a_change


def _is_continuation(before: str, phrase: str) -> bool:
    if _SIGN_BEFORE.search(before):
        return True
    is_a_group = re.match(r"\d{3}(?!\d)|\d\d,\d{3}", phrase) and _GROUP_BEFORE.search(before)
    is_a_part = re.match(r"\d+/\d", phrase) and re.search(r"\d \Z", before)  # of 1 1/2
    return phrase[0].isdecimal() and bool(is_a_group or is_a_part or _DIGITS_BEFORE.search(before))


def _goes_on(phrase: str, after: str) -> bool:
    """Zeros that change nothing may follow: $5 is in $5.00, and 2.5 in 2.50."""
    zeros = re.match("0+", after) if _ENDS_WITH_DECIMALS.search(phrase) else _ZEROS.match(after)
    after = after[zeros.end() :] if zeros else after
    is_money = any(sign in phrase for sign in CURRENCY_SIGNS)
    return bool(_DIGITS_AFTER.match(after)) or leading_scale(after, is_money=is_money)[0] != 1


def _is_another_unit(symbol: str, after: str) -> bool:
    """5 kg is in "5 kgs", but 5 m is not in "5 miles" or "5 m²"."""
    units = leading_unit(symbol)[0] - {"min"}
    return bool(units and re.match(r"[A-Za-z²³]", after)) and units.isdisjoint(leading_unit(symbol + after)[0])
