"""The words and signs that change what a number means: units, currencies and scales such as "million"."""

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
