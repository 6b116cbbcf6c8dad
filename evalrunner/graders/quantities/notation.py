"""From Markdown, LaTeX and Unicode to one plain notation, without the digits that are no quantity."""

import re
import unicodedata
from collections.abc import Callable

from evalrunner.config import plain
from evalrunner.graders.quantities.units import CURRENCY_CODES, units_named

Rule = tuple[re.Pattern[str], str | Callable[[re.Match[str]], str]]

BOX = "⊡"  # stands before the braces of \boxed{}
_RAISED = "⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺"
_LOWER = str.maketrans(_RAISED, "0123456789-+")
_RAISE = str.maketrans("0123456789-+", _RAISED)
_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉", "_{}")
_SIGNS = str.maketrans("×·⋅∙÷⁄∕٫٬，．％－＋／：（）＄￥‒", "****///.,,.%-+/:()$¥-")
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
        text = plain(text.replace("，", ", ") if not re.search(r"\d，\d{3}(?!\d)", text) else text).translate(_SIGNS)
    for pattern, replacement in (*_CITATIONS, *_MARKUP, *(_LATEX if "\\" in text or "{" in text else ()), *_PLAIN):
        text = pattern.sub(replacement, text)
    return text
