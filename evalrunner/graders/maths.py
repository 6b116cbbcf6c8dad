"""The math grader. It finds the LaTeX to compare, and `symbolic/equivalence.py` compares it."""

import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

from evalrunner.cases.spellings import plain
from evalrunner.context import RunContext
from evalrunner.errors import GraderError, InputError
from evalrunner.graders.base import ONE_OF_SEVERAL, Job, WrongAnswer, case_problems, show, verdict
from evalrunner.graders.extract import TextGrader
from evalrunner.graders.quantities.arithmetic import Unreadable
from evalrunner.graders.quantities.units import leading_scale, leading_unit
from evalrunner.process import Function, ProcessError
from evalrunner.records import Case, Grade, as_text

_FOLDER = Path(__file__).parent / "symbolic"
_READ = 4000  # characters of an answer, up to the end of its last box
_AT_ONCE = 50  # expected values in one check
_DEPTH = dict.fromkeys("([{", 1) | dict.fromkeys(")]}", -1)
_DEEPEST = 30  # brackets; the parser would only run out of time
_BOX = re.compile(r"\\(?:boxed|fbox)\b")
_FORMULA = r"\\\(.*?\\\)|\\\[.*?\\\]|(?<!\\)\$\$?[^$]+\$\$?(?!\d)"
_MARKED = re.compile(_FORMULA, re.DOTALL)
_DENIED = re.compile(rf"\bnot (?:{_FORMULA})")
_RETRACTS = re.compile(r"(?is)\b(?:wait|actually|wrong|mistake)\b.*\banswer(?: is|:) *[-\d$\\]")
_CUE = re.compile(r"(?is).*(?:\banswer(?: is:?|:)|^####|\n####) *(?=\S)")
_PROSE = re.compile(r"(?<!\S)(?!(?:sqrt|sin|cos|tan|log|exp) )(?:[A-Za-z']{3,}|is)(?![^\s.,:!?])|[^\W\d\x00-\u03ff]")
_IN_BRACES = re.compile(r"\{[^{}]*\}")
_PLAIN_FORMS = [
    (re.compile(r"(?<![\w.])(\d+(?:\.\d+)?)[eE]\+?(-?\d+)\b"), r"\1\\times10^{\2}"),
    (re.compile(r"(?:(?<!\\)sqrt|√) ?(?:\(([^()]*)\)|(\d+))"), r"\\sqrt{\1\2}"),
    (re.compile(r"(?<![\\A-Za-z])pi\b|π"), r"\\pi "),
    (re.compile(r"(?<![\\A-Za-z])(?=(?:sin|cos|tan|log|ln|exp)\b)"), r"\\"),
    (re.compile(r"\*\*"), "^"),
    (re.compile(r"\A(-?\d+) (\d+)/(\d+)\Z"), r"\1\\frac{\2}{\3}"),
]
_POWER = r"(?:\^\d|\^\{-?\d\})?"
_WORDS = rf"(?:[ ~/]|\\[ ,;!]|\\cdot){{0,5}}\\(?:text|textrm|mbox|mathrm)\{{(?![ei]\}})[^{{}}\d]*\}}{_POWER}"
# Words that end a formula: in \text{} after a value, or bare after a lone number.
_UNIT = re.compile(
    rf"(?:(?P<value>[\d}})%]|\\pi|\\circ)(?P<words>(?:{_WORDS}){{1,4}})"
    rf"|(?P<number>(?:boxed\{{|\$)-?[\d.,]+)(?P<bare>(?: |\\[ ,])[A-Za-z /]+|[A-Za-z]{{2,}}){_POWER})"
    r"(?=[ .]*(?:[}$]|\\[)\]]))"
)
_ORDINAL = re.compile(r"\^\{\\(?:text|mathrm)\{(?:st|nd|rd|th)\}\}")
_BASE = re.compile(r"(?<=\d)_\{?(\d+)")
_HEDGE = re.compile(r"\b(?:or|not|least|most)\b")


class _Formula(NamedTuple):
    latex: str
    units: frozenset[str]  # what its unit may be, if that is known


def _boxed(formula: str) -> str:
    """The library reads a formula whole only if it is marked as one. Of a bare 2\\sqrt{3} it would take the 2."""
    formula = formula.strip().rstrip(".").strip("*` ")
    for pattern, latex in _PLAIN_FORMS:
        formula = pattern.sub(latex, formula)
    return rf"\boxed{{{formula}}}"


def _latex_in(text: str) -> str | None:
    """The part that holds the final answer, with its formula marked. None if it is prose with no formula."""
    text = plain(text).strip()
    if (boxes := list(_BOX.finditer(text))) and not _RETRACTS.search(text, boxes[-1].end(), boxes[-1].end() + _READ):
        # Boxes on one line are one answer, such as two roots.
        start = max(text.rfind("\n", 0, boxes[-1].start()) + 1, boxes[-1].start() - _READ // 2)
        return text[start : start + _READ]
    text = text[-_READ:]
    if cue := _CUE.match(text):
        text = text[cue.end() :].strip("*\n ").partition("\n\n")[0]
    if formulas := list(_MARKED.finditer(text := _DENIED.sub("not", text))):
        ends_in_a_number = not cue and re.search(r"\d", text[formulas[-1].end() :])
        return None if ends_in_a_number else text
    if re.fullmatch(r"[A-Za-z]{3,}\.?", text):  # a name, or a word such as "even"
        return rf"\boxed{{\text{{{text.removesuffix('.')}}}}}"
    return None if _PROSE.search(_IN_BRACES.sub("", text)) else _boxed(text)


def _split_units(latex: str) -> _Formula:
    """The parser drops a numeral's base, so that counts as a unit too."""
    units = {f"base {base}" for base in _BASE.findall(latex)}

    def without(found: re.Match[str]) -> str:
        words = re.sub(r"\\(?:[a-z]+|.)|[~{}]", " ", found["words"] or found["bare"])
        scale, rest = leading_scale(f" {words.strip()}")
        known = leading_unit(rest)[0]
        is_algebra = found["bare"] and not known and not re.match(r" \w{3}", words)
        if is_algebra or _HEDGE.search(words):
            return found[0]
        units.update(unit.rstrip("²³") for unit in known)
        return (found["value"] or found["number"]) + (rf"\cdot {scale}" if scale > 1 else "")

    return _Formula(_UNIT.sub(without, _ORDINAL.sub("", latex)), frozenset(units))


def _expected(value: Any) -> str:
    from evalrunner.graders.quantities.finding import only_quantity

    if isinstance(value, dict | list):
        raise GraderError(f"{show(value)} is not one formula; {ONE_OF_SEVERAL}")
    if latex := _latex_in(as_text(value)):
        return latex
    with suppress(Unreadable):  # the parser would take words for products of letters
        if quantity := only_quantity(as_text(value)):
            return _boxed(str(quantity.value))
    raise _not_mathematics(value)


def _not_mathematics(value: Any) -> GraderError:
    return GraderError(f"{show(value)} cannot be read as mathematics: write it in LaTeX, or check it with `exact`")


def _final_answer(text: str) -> str:
    from evalrunner.graders.quantities.finding import last_quantity

    if latex := _latex_in(text):
        if max(accumulate(_DEPTH.get(character, 0) for character in latex)) > _DEEPEST:
            raise WrongAnswer(f"{show(latex)} is nested too deeply to read")
        return latex
    try:
        if quantity := last_quantity(_DENIED.sub("not", text[-_READ:])):
            return _boxed(str(quantity.value))
    except Unreadable as unreadable:
        raise WrongAnswer(f"{show(str(unreadable))} is not one answer; ask for it in \\boxed{{}}") from None
    raise WrongAnswer(f"no formula or number in {show(text)}")


@dataclass(frozen=True, kw_only=True)
class Math(TextGrader):
    """Passes when the final answer is mathematically equal to the value."""

    match: str | None = None
    timeout_s: float = 10

    is_instant = False

    def _wanted(self, case: Case) -> dict[_Formula, Any]:
        """Each right answer by its formula."""
        return {_split_units(_expected(value)): value for value in self.acceptable(case, self.match)}

    async def check(self, context: RunContext, cases: Sequence[Case]) -> None:
        if not find_spec("math_verify"):
            raise GraderError("it needs the `math` extra: install evalrunner again, as '.[math]'")
        seen: dict[_Formula, Any] = {}
        case_problems(lambda case: seen.update(self._wanted(case)), cases)
        formulas = [latex for (latex, _), value in seen.items() if not as_text(value).isdecimal()]
        unreadable: list[str] = []
        for start in range(0, len(formulas), _AT_ONCE):
            try:
                unreadable += await _call(
                    context, "unreadable", [formulas[start : start + _AT_ONCE]], context.timeout_s
                )
            except ProcessError as error:
                raise GraderError(f"the expected values cannot be read: {error}") from error

        def check_case(case: Case) -> None:
            for (latex, _), value in self._wanted(case).items():
                if latex in unreadable:
                    raise _not_mathematics(value)

        if problems := case_problems(check_case, cases):
            raise InputError(*problems)

    async def grade(self, job: Job) -> Grade:
        wanted, answer = self._wanted(job.case), self.text_of(job)
        found, units = _split_units(_final_answer(answer))
        values = [each.latex for each in wanted if each.units & units or not (each.units and units)]
        if not values:
            raise WrongAnswer(f"{show(answer[-80:])} has another unit or base than {show(next(iter(wanted.values())))}")
        try:
            is_right, read = await _call(job.context, "compare", [values, found], self.timeout_s)
        except ProcessError as error:
            if str(error).startswith("timed out"):  # as an error, 9^9^9^9 would do better than a wrong answer
                raise WrongAnswer(f"the answer could not be worked out in {self.timeout_s:g} s") from None
            raise GraderError(f"math-verify failed: {error}") from error
        if read is None:
            raise WrongAnswer(f"no formula or number in {show(answer)}")
        expected = "" if is_right else f", expected {' or '.join(map(show, wanted.values()))}"
        return verdict(is_right, f"the answer is {show(read)}{expected}")


async def _call(context: RunContext, name: str, args: list[Any], timeout_s: float) -> Any:
    function = Function(f"equivalence.py:{name}", _FOLDER, sys.executable)
    return (await context.workers.call(function, args=args, timeout_s=timeout_s)).value
