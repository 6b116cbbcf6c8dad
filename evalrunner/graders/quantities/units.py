"""The words and signs that change what a number means, and whether a text holds an amount: `$5` is not in `$50`."""

import re
from collections import defaultdict

SCALES = {
    word: 10**zeros
    for zeros, words in {
        2: "hundred 百",
        3: "thousand k tausend tsd mille 千 천 тыс тысяч",
        4: "万 萬 만",
        5: "lakh lac",
        6: "million mn mln mio millionen millón millones milhão milhões milione milioni miljoen 百万 млн",
        7: "crore cr 千万",
        8: "亿 億 억",
        9: "billion bn bln mrd milliard milliarde milliarden miliardi miljard bilhão bilhões млрд",
        12: "trillion tn trn 兆 万亿",
        15: "quadrillion",
    }.items()
    for word in words.split()
} | {"dozen": 12}
SCALE_LETTERS = {"k": 10**3, "m": 10**6, "mm": 10**6, "b": 10**9, "t": 10**12}  # after an amount of money

YEAR = r"(?:1\d|20)\d\d"
CURRENCY_SIGNS = "$€£¥₹₩₽₺¢"
CURRENCY_CODES = "USD|EUR|GBP|JPY|CNY|RMB|INR|CHF|CAD|AUD|Rs|R"

# Each unit, with its other names. A name may be listed for several.
_NAMES = """
    $ usd cad aud dollar buck; € eur euro; £ gbp pound; ¥ jpy yen 円; cny ¥ rmb yuan 元; ₹ inr rs rupee; ₩ won; ₽ ruble;
    ₺ lira; chf franc; r rand; ¢ cent; % percent pct percentage; ‰ permille; bp bps basispoint;
    nm nanometer nanometre; µm μm micrometer micrometre micron; mm millimeter millimetre; cm centimeter centimetre;
    meter m metre; km kilometer kilometre kph kmh; inch inche; ft foot feet; yd yard; mi mile mph; ha hectare; acre;
    µg μg mcg microgram; mg milligram; g gram; kg kilo kilogram; ton tonne; oz ounce; lb pound;
    ml milliliter millilitre cc; l liter litre; gal gallon; pint pt; quart; cup; tsp teaspoon; tbsp tablespoon;
    ns nanosecond; µs μs microsecond; ms millisecond; s sec second; min m minute; h hr hour; day; wk week;
    month mo; yr year; am; pm; bc bce; ad ce;
    c °c celsius ° degree deg; f °f fahrenheit ° degree deg; kelvin; rad radian;
    bit; byte; kb kilobyte; mb megabyte; gb gigabyte; tb terabyte; kib; mib; gib; kbps; mbps; gbps;
    hz hertz; khz; mhz; ghz; w watt; kw kilowatt; mw megawatt; gw; wh; kwh; mwh; v volt; kv; mv;
    j joule; kj; cal calorie; kcal calorie; pa pascal; kpa; mpa; psi; mol mole; mmol; px pixel;
    ma; mah; kn; ev; atm; ohm; db; ppm; rpm; bpm; fps; pt
"""


def _by_name() -> dict[str, frozenset[str]]:
    units = defaultdict(set)
    for names in map(str.split, _NAMES.split(";")):
        for name in names:
            units[name].add(names[0])
    return {name: frozenset(found) for name, found in units.items()}


_UNITS = _by_name()
_CAPITALS = {"K": "kelvin", "M": "molar", "N": "newton", "A": "ampere", "B": "byte", "T": "tesla"}
_POWERS = {"square": "²", "sq": "²", "cubic": "³", "squared": "²", "cubed": "³"}
WORD = r"[A-Za-zÀ-ÖØ-öø-ɏµμА-я]+"
_UNIT = re.compile(
    rf"[ -]?(?:(square|sq|cubic)\.? )?(?:(?:°|degrees?) ?(?=[CF]\b|Celsius|Fahrenheit))?"
    rf"([ap]\.m\b|per cent\b|basis points?\b|{WORD}|[%‰°円元{CURRENCY_SIGNS}])(?:([²³])| (squared|cubed)\b)?"
)
_SCALE = re.compile(rf"[ -]?({WORD}(?![²³])\b|[百千万萬亿億兆천만억]+)")


def units_named(name: str) -> frozenset[str]:
    """The units that a name may stand for: none, if it is not known."""
    if name in _CAPITALS:
        return frozenset([_CAPITALS[name]])
    name = name.lower().replace(".", "").replace(" ", "")
    return _UNITS.get(name) or _UNITS.get(name.removesuffix("s") if len(name) > 2 else "", frozenset())


def leading_unit(text: str) -> tuple[frozenset[str], str]:
    """The unit at the start of `text`, if there is one, and the rest."""
    if not (found := _UNIT.match(text)) or not (units := units_named(found[2])):
        return frozenset(), text
    power = found[3] or _POWERS.get(found[1] or found[4], "")
    return frozenset(unit + power for unit in units), text[found.end() :]


def leading_scale(text: str, *, is_money: bool = False) -> tuple[int, str]:
    """The factor of the scale words at the start of `text`, as in "hundred thousand", and the rest."""
    factor = 1
    while found := _SCALE.match(text):
        word = found[1].lower()
        if word in SCALE_LETTERS and (is_money or (found[0] == found[1] and found[1] in "KMBT")):
            factor *= SCALE_LETTERS[word]
        elif found[1] != "K" and (scale := SCALES.get(word) or (len(word) > 3 and SCALES.get(word.removesuffix("s")))):
            factor *= scale
        else:
            break
        text = text[found.end() :]
    return factor, text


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
