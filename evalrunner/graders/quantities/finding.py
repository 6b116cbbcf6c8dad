"""Finds the last quantity of a text, after turning Markdown, LaTeX and Unicode into one plain notation."""

import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from fractions import Fraction
from functools import lru_cache

from evalrunner.cases.spellings import plain
from evalrunner.graders.quantities.arithmetic import Quantity, Unreadable, evaluate, marks_of
from evalrunner.graders.quantities.units import (
    CURRENCY_CODES,
    CURRENCY_SIGNS,
    WORD,
    YEAR,
    leading_scale,
    leading_unit,
    units_named,
)

Rule = tuple[re.Pattern[str], str | Callable[[re.Match[str]], str]]

BOX = "⊡"  # stands before the braces of \boxed{}
_RAISED = "⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺"
_LOWER = str.maketrans(_RAISED, "0123456789-+")
_RAISE = str.maketrans("0123456789-+", _RAISED)
_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉", "_{}")
_PLAIN_SIGNS = str.maketrans("×·⋅∙÷⁄∕٫٬，．％－＋／：（）＄￥‒", "****///.,,.%-+/:()$¥-")
_COMMANDS = {
    **dict.fromkeys(("times", "cdot"), "*"),
    **dict.fromkeys(("frac", "dfrac", "tfrac", "cfrac"), "\\frac"),
    **dict.fromkeys(("boxed", "fbox"), BOX),
    **dict.fromkeys(("approx", "sim", "simeq", "Rightarrow", "rightarrow", "implies", "therefore", "to"), " = "),
    **dict.fromkeys(("left", "right", "big", "Big", "displaystyle", "mathbf", "boldsymbol", "bf"), ""),
    **dict.fromkeys(("longrightarrow", "Longrightarrow", "Leftrightarrow", "iff", "equiv"), " = "),
    **dict.fromkeys(("underline", "bm", "large", "Large", "checkmark", "blacksquare", "square", "qed"), ""),
    **dict.fromkeys(("quad", "qquad", "space"), " "),
    "Omega": " ohm",
    "div": "/",
    "sqrt": "√",
    "pi": "π",
    "pm": "±",
    "circ": "°",
    "degree": "°",
    "euro": "€",
    "pounds": "£",
    "mu": "µ",
}
_HEADINGS = ("source", "reference", "citation", "footnote")
_SOURCE = r"(?:source|doc|document|ref|reference|citation|cite|chunk|passage|note|footnote|page|pp?|section|table|fig)"


def _rules(*pairs: tuple[str, str | Callable[[re.Match[str]], str]]) -> list[Rule]:
    return [(re.compile(pattern), replacement) for pattern, replacement in pairs]


def _unit_power(found: re.Match[str]) -> str:
    """After a unit or a word it is a power of the unit, or a footnote. After a variable it is algebra."""
    name, power = found[1], (found[2] or found[3] or found[4]).translate(_LOWER)
    return name + (power.translate(_RAISE) if len(name) > 1 or units_named(name) else f"^{power}")


def _unless_announced(found: re.Match[str]) -> str:
    return found[0] if found[1] is not None else ""


_CITATIONS = _rules(
    (
        rf"(?ims)(?<=\n)[#*_ ]{{0,9}}(?:{'|'.join(_HEADINGS)})s?[*_ ]{{0,4}}(?::|$).*?(?=\n\n[A-Za-z]|\Z)",
        "",
    ),
    (rf"(?m)(?<=\n)[ *-]{{0,4}}(?:\[\^?\d{{1,3}}\]:?|[{_RAISED}]{{1,3}}) ?[^\W\d].*", ""),  # a footnote's text
    (r"\]\((?:https?:|[#/])[^\s()]{0,500}\)", "]"),
    (r"\b(?:https?://|www\.|doi:)\S+|【[^【】\n]{0,80}†[^【】\n]{0,80}】", ""),
    (rf"(?i)[\[(](?:see )?{_SOURCE}s?(?![a-z])[^\[\]()\n]{{0,80}}[\])]", ""),
    (r"[(\[][A-Z][a-z]+(?: et al\.| (?:and|&) [A-Z][a-z]+)?,? (?:19|20)\d\d[a-z]?[)\]]", ""),
    (r"(?i)(?<=[.!?] )sources?: .*", ""),
    # Brackets hold the answer itself only where it is announced, or is all that there is.
    (
        r"(?i)(\A\s{0,9}(?=[^a-z]{1,40}\Z)|(?:=|\bis|\bare|\banswer:|\\sqrt) ?)?"
        r"(?:(?<= )\^\[|\[{1,2}\^?|【)\d{1,3}(?:(?:, ?|-)\d{1,2}){0,20}(?:\]{1,2}|】)",
        _unless_announced,
    ),
)
_MARKUP = _rules(
    (r"<sup>([-+]?\d{1,4})</sup>", lambda found: found[1].translate(_RAISE)),
    (r"<<[^<>\n]{0,80}>>|</?[A-Za-z][\w:-]{0,30}(?: [^<>\n]{0,200})?/?>", " "),
    (r"(?<!~)~~[^~\n]{1,80}~~", " "),  # struck out
    (r"[-=]>", " = "),
    (r"(?<=[\d)]) \*\* (?=[-(\d])|(?<=[\d)])\*\*(?=-?\d|\(-?\d)", "^"),
    (r"\*\*+|__+|`+|(?<!\w)_|_(?![\w{])", ""),
    (r"(?<![\w)}] )(?<![\w)}])\*([^\s*][^*\n]{0,80})(?<! )\*|(?<= )\*([^\s*]{1,40})\*", r"\1\2"),
    (r"(?<![\\\d])\$\$?((?:\\.|[^$\\\n]){1,200}?)(?<![ (-])\$\$?(?!\d)|\$\$", r"\1"),
)
_LATEX = _rules(
    (r"\{([,.])\}|(,)\\!\s?|(-)\\[,;:]", r"\1\2\3"),
    (r"\\\\|\\[,;: ]|~(?=[\\\d])|\\(?:begin|end)\{(?:align|equation|gather)\w{0,2}\*?\}", " "),
    (r"\\[!()\[\]]|&(?==)|\\(?:text)?color\{\w{1,20}\}", ""),
    (r"\\([$%])", r"\1"),
    (r"\\(?:text\w{0,2}|mathrm|mbox|operatorname) ?\{[ ~]?((?:[^{}\n]|\{-?\d\}){0,80}?) ?\}", r" \1"),
    (r"\\([A-Za-z]+)", lambda found: _COMMANDS.get(found[1], found[0])),
    (r"\\frac ?(\d) ?(\d)", r"\\frac{\1}{\2}"),
    (r"\\frac ?(\d)", r"\\frac{\1}"),
    (r"\^(?:°|\{°\})", "°"),
)
_PLAIN = _rules(
    (r"[ \t]{2,}|\t", " "),
    (r"(?<![A-Za-z])(?:sqrt|(?:the )?square root of )", "√"),
    (r"(?:\A|(?<=[\d*=-])|(?<=[\d*=] ))pi\b|\bpi(?= ?[/*^])", "π"),
    (r"(?i)\b(?:negative|minus) (?=\W?\d)", "-"),
    (r"(?i)(?:\bto |\()\d\d? ?(?:decimal(?: place|s\b)|significant|sig\.? ?fig|d\.? ?p\b|s\.? ?f\b)\w*\.?\)?", ""),
    (r"(?<=\d) ?[xX] ?(?=\d)", "*"),
    (r"(?<=\d)(?=[¼-¾⅐-⅞])", " "),
    (r"[¼-¾⅐-⅞]", lambda found: unicodedata.normalize("NFKC", found[0]).replace("⁄", "/")),
    (rf"(?<![A-Za-z])([A-Za-z]{{1,20}})(?:\^(-?\d)(?![.,]?\d)|\^\{{(-?\d)\}}|([{_RAISED}]+))", _unit_power),
    (rf"(?<=[\d)}}π])[{_RAISED}]+", lambda found: f"^({found[0].translate(_LOWER)})"),
    (rf"((?<!\w)-)?(?<![A-Za-z])({CURRENCY_CODES})\.? ?(?=\d)", r"\2 \1"),
    # The digits of a name, as in CO2, x_1 and GPT-4, become subscripts, which are not read.
    (
        r"(?<![A-Za-z\d])(?:[A-Za-z]{1,30}_?|[A-Z][A-Za-z]{1,30}-)\d(?:[A-Za-z\d]|\.\d)*|(?<=[A-Za-z])_\{\w{1,9}\}",
        lambda found: found[0].translate(_SUBSCRIPTS),
    ),
)


def may_list_sources(text: str) -> bool:
    return any(map(text.lower().__contains__, _HEADINGS))


def respelled(text: str) -> str:
    if not text.isascii():
        text = re.sub(r"(?<![\d)}] )(?<![\d)}])− ", "-", text)  # this dash can only be a sign
        text = plain(text.replace("，", ", ") if not re.search(r"\d，\d{3}(?!\d)", text) else text).translate(
            _PLAIN_SIGNS
        )
    for pattern, replacement in (*_CITATIONS, *_MARKUP, *(_LATEX if "\\" in text or "{" in text else ()), *_PLAIN):
        text = pattern.sub(replacement, text)
    return text


_TEXT_READ = 20_000  # characters before the last digit; a model stuck in a loop must not stall the run
_LONGEST = 400  # characters of one quantity
_NEARBY = 60

_BARE = re.compile(r"-?[0-9]{1,50}(?:\.(?:[0-9]{1,2}|[0-9]{4,50}))?")
_LAST_DIGIT = re.compile(r"(?s).*[\dπ¼-¾⅐-⅞]")
_SIGNS = f"{CURRENCY_SIGNS}%‰°"
# Digits with all that joins them. "Step 3: 42" and "0.75 (75%)" are two runs, and so are the items of a list.
_RUN = re.compile(
    rf"(?:(?:[\dπ√∛∜{BOX}{_SIGNS}+*/^±(){{}}\[\]-]|\\frac|(?<=\d)[eE](?=[-+]?\d)|(?<=\d)[.,'_:](?=\d)|(?<![\w.])\.(?=\d)"
    rf"|(?<=\d) : (?=\d)|(?<=\d)!(?=[}})/*])|(?<=[+*/^±√-]) | (?![(\[]))(?:(?<=\d)(?=\d)\d+)?)+"
)
_DRESSING = re.compile(f"[{BOX}{_SIGNS}]")
_OPENERS, _CLOSERS = "({[", ")}]"
_MONTH = (
    r"(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?|Sep(?:t|tember)?|Oct(?:ober)?"
    r"|Nov(?:ember)?|Dec(?:ember)?)\b"
)
_VARIABLE = r"(?<![A-Za-z'])[b-zB-HJ-Z]"
_TAKES_IT_IN = re.compile(  # a function, a bound, a date or algebra, of which the number is only a part
    rf"(?:(?:\\[A-Za-z]+|\blog)[₀-₉]* ?|\b(?:ln|exp|sin|cos|tan|mod|modulo|plus|divided by|not) ?"
    r"|(?:\b(?:power|root|half|third|quarter)|\d%?) of |[\d₀-₉] times |\btwice "
    rf"|\b(?:more|less|fewer|greater) than |[<≤≥≠∓^] ?|(?:\S ?> ?|>)|!= ?|[<>]= ?|\w_|{_MONTH}\.? (?:\d\d?(?:\w\w)?, )?"
    rf"|\d(?: ?{WORD})? out of |\d (?:in|over|by|per|choose|to the(?: power)?) |(?:half|quarter) (?:past|to) )\Z"
)
_GOES_ON = re.compile(
    rf" ?(?:\\[A-Za-z]|[α-λν-ω∞])|_\{{?\d|[₀-₉]|(?:st|nd|rd|th)? (?:of )?{_MONTH}| ?[(\[]{_VARIABLE}\b|:[A-Za-z]\b"
    r"|[ -](?:squared|cubed|factorial|halves|thirds?|fourths|fifths|(?:ten|hundred|thousand|million)ths"
    r"|mil|bill(?:ón|ones|ionen)"
    r"|and (?:a|one|two|three)[ -](?:half|third|quarter)s?|or (?:more|less|fewer)|to the power)\b"
    r"|(?:m|b| [MBK]) (?:people|[a-z]{3,}s)\b"  # millions, or metres?
)
_DATE_BEFORE_A_YEAR = re.compile(rf"{_MONTH}\.?(?: \d\d?(?:\w\w)?)?,? \Z")
_OPENING_CLAUSE = re.compile(r"\b(?:After|In|If|When) [^,\n]{1,30}, \Z")
_DURATIONS = {"s", "min", "h", "day", "wk", "month"}
_CHANGE = re.compile(  # "rose from 12 to 18" ends at 18, while "takes from 12 to 18" is a range
    r"\b(?:r[io]se|gr[eo]w|f[ae]ll|drop|(?:in|de)creas|reduc|rais|chang|jump|climb|went|up\b|down\b)"
    r"[^.\n\d]{0,25} (?:from|by) \S+(?: \S+)? to \Z"
)
_PAIR = re.compile(r"[(\[]-?\d+,(?!\d{3}\D)\d+[)\]]")
_HARMLESS_ENDING = re.compile(r"(?:st|nd|rd|th)\b|x [a-z]{3}")  # as in 3rd, or 2x faster
_JOINS = re.compile(r" ?(?:(?P<same>,? ?or(?: [a-z] ?=)?)|(?P<list>[,;])|to|through|,? ?and|[-~—'\"]|) ?")
_BEFORE_AN_ASIDE = re.compile(r" (?!or\b|to\b|and\b)[a-z]+ (?=\W{0,3}\d)")
_FINAL_LINE = re.compile(r"(?m)^#### (.*)\s*\Z")  # of a worked solution, as in GSM8K


def last_quantity(text: str) -> Quantity | None:
    """None if there is no number. Raises Unreadable if the last one is not a single quantity."""
    if _BARE.fullmatch(text := text.strip()):
        return Quantity(Fraction(text), text)
    end = last.end() if (last := _LAST_DIGIT.match(text)) else 0
    text = text[: end + _LONGEST] if end else text[-_LONGEST:]
    if end > _TEXT_READ:
        text = re.sub(r"\A[!-~]*", "", text[end - _TEXT_READ :])
    elif (line := text.rfind("\n", 0, end)) > 0 and not may_list_sources(text):
        # The last line with a digit nearly always decides, and is far quicker to read than a worked solution.
        return _last_settled(f".{text[line:]}") or _last_settled(text)
    return _last_settled(text)


def _last_settled(text: str) -> Quantity | None:
    return _last_in(_settled(respelled(text)))[0]


@lru_cache(maxsize=4096)
def only_quantity(text: str) -> Quantity | None:
    """For an expected value. Raises Unreadable if it has other numbers, unless it marks one as its result."""
    if final := _FINAL_LINE.search(text):
        text = final[1]
    if _BARE.fullmatch(text := text.strip()) or "\\boxed" in text:
        return last_quantity(text)
    if len(text) > _TEXT_READ:
        raise Unreadable(text)
    quantity, before = _last_in(respelled(text))
    is_a_bound = re.search(r"\b(?:at (?:least|most)|up to|over|under|above|below) \Z", before)
    if is_a_bound or re.search(r"[\dπ₀-₉]", before) or _DATE_BEFORE_A_YEAR.search(before):
        raise Unreadable(text)
    return quantity


def _settled(text: str) -> str:
    """Without what follows a boxed answer on its line: that only repeats the question."""
    start = text.rfind(BOX)
    line, _, rest = text[start:].partition("\n")
    if start < 0 or _LAST_DIGIT.match(rest):
        return text
    depth = 0
    for end, character in enumerate(line):
        depth += (character == "{") - (character == "}")
        if character == "}" and not depth:
            if not _LAST_DIGIT.match(line, 0, end):
                raise Unreadable(line[1 : end + 1])
            aside = _BEFORE_AN_ASIDE.search(line, end)
            is_corrected = re.search(r"(?i)\b(?:wait|actually|no|but|rather|correct\w*)\b|\. ", line[end:])
            return text[: start + aside.end()] if aside and not is_corrected else text
    return text


def _last_in(text: str, *, alone: bool = True) -> tuple[Quantity | None, str]:
    """The last quantity, and the text before it."""
    if not (last := _LAST_DIGIT.match(text)):
        return None, text
    line = max(text.rfind("\n", 0, last.end()) + 1, last.end() - 2 * _LONGEST)
    run = next(run for run in _RUN.finditer(text, line) if run.end() >= last.end())
    start, end = _trimmed(text, *run.span())
    before, written, after = text[max(line, start - _NEARBY) : start], text[start:end], text[end : end + _NEARBY]
    try:
        if re.fullmatch(YEAR, written) and _DATE_BEFORE_A_YEAR.search(before):
            before = ""  # the year is a number of its own
        if len(written) > _LONGEST or _is_part_of_more(before, written, after):
            raise Unreadable
        quantity = _read(before, written, after)
        if alone and _has_a_partner(before, quantity, after):
            raise Unreadable
    except Unreadable:
        around = re.search(r"(?:\S{1,20} ?){0,2}\Z", before[-30:]), re.match(r"\S{0,20}", after)
        raise Unreadable(written.join(found[0] if found else "" for found in around).replace(BOX, "")) from None
    return quantity, text[:start]


def _trimmed(text: str, start: int, end: int) -> tuple[int, int]:
    """A run without the brackets, dashes and spaces that belong to the sentence around it."""
    opened: list[int] = []
    last_digit = max(at for at in range(start, end) if text[at].isdecimal() or text[at] == "π")
    for at in range(start, end):
        if text[at] in _OPENERS:
            opened.append(at)
        elif text[at] in _CLOSERS and opened:
            opened.pop()
        elif text[at] in _CLOSERS and at > last_digit:
            end = at
            break
        elif text[at] in _CLOSERS and re.match(r" [^-+*/^]", text[at + 1 : at + 3]):  # as in "a) 42"
            start = at + 1
    for at in opened:
        if at > last_digit:
            end = min(end, at)
        elif not text[start:at].strip(f" {BOX}{_OPENERS}"):
            start = at + 1
    while text[start] == " ":
        start += 1
    if text[start : start + 2] in ("- ", "* ", "+ ") and _is_punctuation(text[max(0, start - _NEARBY) : start]):
        start += 2
    return start, last_digit + 1 + len(text[last_digit + 1 : end].rstrip(f" -/{_SIGNS}"))


def _is_punctuation(before: str) -> bool:
    """Whether a dash after this is a bullet or sets off a label, as in "Total - 42"."""
    return bool(re.search(r"(?:\A|\n) *\Z|(?:[A-Za-z]{3}|[.!?])(?<!equals) \Z", before))


def _is_part_of_more(before: str, written: str, after: str) -> bool:
    if written[0] in "+-":
        is_spaced = written[1] == " "
        if re.search(rf"(?:{_VARIABLE}|[₀-₉α-ω]|\d[a-z]) ?\Z", before) or re.search(r"[A-Za-z]\Z", before):
            return True
        if is_spaced and not re.search(rf"(?:[={BOX}{{(]|\bis|\bequals) ?\Z", before):
            return True
    if written[0] in _OPENERS and (re.search(r"[A-Za-z]\Z", before) or _PAIR.fullmatch(written)):  # f(3) or (1,8)
        return True
    if re.search(r"[(\[{][^ ()\[\]{}]{1,9}, ?\Z", before) and after.startswith(tuple(_CLOSERS)):  # as in (x, 3)
        return True
    is_algebra = re.match(rf" ?[-/] ?{_VARIABLE}\b", after) and not units_named(after.lstrip(" -/")[0])
    return bool(is_algebra or _TAKES_IT_IN.search(before.rstrip(_OPENERS)) or _GOES_ON.match(after))


def _read(before: str, written: str, after: str) -> Quantity:
    signs = _DRESSING.findall(written) + re.findall(rf"\b({CURRENCY_CODES}) \Z", before)
    units = frozenset().union(*map(units_named, signs))
    bare = _DRESSING.sub("", written)
    tail = after.lstrip("}")
    is_money = (bool(units) and not set(signs) & set("%‰°")) or bool(re.match(rf"\w\w? ?[{CURRENCY_SIGNS}]", tail))
    factor, rest = leading_scale(tail, is_money=is_money)
    own, rest = leading_unit(rest)
    if rest == after and re.match(r"[A-Za-z]", rest) and not _HARMLESS_ENDING.match(rest):  # as in 4a, 2i or 0xF
        raise Unreadable
    is_a_product_of_units = own and rest.startswith("*") and leading_unit(rest[1:])[0]  # as in kg·m
    if re.match(r" ?(?:[-+*/] ?[√π]|[+*^] ?\w)", rest) and not is_a_product_of_units:
        raise Unreadable
    per = frozenset[str]()
    if rate := re.match(r" ?/ ?| per ", rest):
        per = leading_unit(rest[rate.end() :])[0]
    shown = written.replace(BOX, "") + tail[: len(tail) - len(rest)]
    return Quantity(evaluate(bare) * factor, shown, units | own, per, marks_of(bare))


def _has_a_partner(before: str, quantity: Quantity, after: str) -> bool:
    """Whether the number before makes this one half of a range, a choice, a list or an amount such as 5 ft 3 in."""
    if not (last := _LAST_DIGIT.match(before)) or before[last.end() :] == ") " or _CHANGE.search(before):
        return False
    if re.fullmatch(r"\(\d+\)", quantity.written):  # it may be a citation or a year
        return not _says_the_same(before, quantity)
    between = re.sub(r"\A[)}\]]*(?:(?:st|nd|rd|th|m)\b)?", "", before[last.end() :])
    units, between = leading_unit(leading_scale(between)[1])
    if not (joins := _JOINS.fullmatch(between.rstrip(f"{_OPENERS}{BOX}"))):
        return False
    if joins["list"]:  # "In 2020, 45 people came" is no list
        if _OPENING_CLAUSE.search(before) and quantity.units and quantity.units.isdisjoint(_DURATIONS):
            return False  # nor is "After 2 hours, 18 km remain"
        is_third = re.search(r"\d, \S+, \Z", before)
        return bool((units and quantity.units) or is_third or not re.match(r" [A-Za-z]", after))
    if joins["same"]:
        return not _says_the_same(before.removesuffix(between), quantity)
    return not (between == " " and quantity.written[0] in "([")


def _says_the_same(text: str, quantity: Quantity) -> bool:
    """As "1/2 or 0.5" and "0.5 or 50%" do."""
    with suppress(Unreadable):
        if other := _last_in(text, alone=False)[0]:
            return quantity.value == other.value or ("%" in quantity.units and quantity.value == other.value * 100)
    return False
