"""The choice grader: the option of a multiple-choice question that an answer settles on."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from string import ascii_uppercase
from typing import Any

from evalrunner.cases.cells import alternatives, as_list
from evalrunner.cases.spellings import caseless, plain
from evalrunner.errors import GraderError
from evalrunner.graders.base import WrongAnswer, cell_data, show, verdict
from evalrunner.graders.extract import TextGrader
from evalrunner.graders.options import Lack, lack_of_column
from evalrunner.records import Case, Grade, Reply, as_text
from evalrunner.settings import Settings

_READ = 4000  # characters at each end of a long answer
_LETTERS = ascii_uppercase[:10]  # where the options are not given
_FORMATTING = re.compile(r"\\(?:text|textbf|mathrm|mathbf)\{([^{}]{0,200})\}|\*\*|__|`|\\[()\[\]]|\$(?!\d)")
_NARROW = str.maketrans("（）：．。，【】ＡＢＣＤＥ", "():..,[]ABCDE")
_PREFIX = re.compile(r"\(?([A-Za-z])[.):] +(?=\S)")
_OPENING = re.compile(r"""(?i)(?:[\s:*_"'#>{「]|- |\\boxed|(?:option|choice|letter)\b){0,30}""")
_LABEL = re.compile(r"""([(\[]?)([A-Za-z0-9]{1,3})(?![A-Za-z0-9]|['./-]\w)([)\]]?)[*_"'}」]{0,3}""")
_ENDS = re.compile(r"""[ *_"'})」]{0,9}(?:[.!](?!\w)|\n|\Z)""")
_GOES_ON = re.compile(r" +(?!(?:because|since|as|is|and|or|which|but|with|given)\b)[a-z]")
_JOINS = re.compile(r"""(?i)[ *"'})]{0,5}(?:,? ?\(?(?:or|and|&|或|和)(?: (?:maybe|possibly|perhaps))?|[,/]) ?""")
_CUE = re.compile(
    r"(?i)(?<!wrong )(?<!incorrect )(?<!tempting )"
    r"(?:(?P<firm>\banswer[\"*]? ?[:=]|\bfinal answer(?: is)?|\\boxed|<answer>)"
    r"|\b(?:answer|(?:correct|right|best|my) (?:option|choice|one))(?: to [^.\n]{1,60}?)?"
    r"(?: (?:is|would be|must be)| -)"
    r"(?:,? (?:therefore|thus|clearly|likely|most likely|probably|actually),?)?"
    r"|\bI(?:'ll|'d| will| would)? (?:choose|pick|select|go with)|答案[是为為]?|故选|正解は|答えは"
    r"|\b(?:respuesta|réponse|antwort|resposta)(?: correcta| correcte| correta)? ?(?::|es\b|est\b|ist\b|é))"
)
_SUPPOSING = re.compile(r"(?i)\b(?:if|whether|suppose|assume|some (?:say|think)|might (?:say|think))\b[^.,:\n]*\Z")
_UNREAL = re.compile(r"(?i)\b(?:if|had|were)\b[^.\n]*\bwould be\b[^.\n]*\Z")
_NEXT_QUESTION = re.compile(r"\n(?:Question|Q)(?: \d+)?:")
_DENIAL = re.compile(r"\?|(?:, (?:but|which)(?: that| this| it)?)? is (?:wrong|incorrect|not)\b")
_SOFT_CUE = re.compile(r"(?i)\b(?:it's|it is|(?:must|should) be|leaves|so|therefore|thus|hence|actually|final)\b,?")
_PRAISE = re.compile(r"(?i),? is (?:the )?(?:correct|right|best|answer)\b")
_CORRECTION = re.compile(r"(?i)\b(?:wait|actually|correction|on (?:second thought|reflection)|I mean)\b|\bno,")
_DOUBT = re.compile(
    r"(?i)n't\b|\?|不|\b(?:not?|never|neither|nor|cannot|wrong|incorrect|false|except|anything but"
    r"|ruled? out|elimin\w+)\b"
)
_MARKED_LETTER = re.compile(r"\([A-Z]\)|(?<![A-Za-z0-9'.°-])[A-Z](?![A-Za-z0-9'-])")
_NAMED = r"(?i)(?<![A-Za-z0-9.-])(?<!step )(?<!none of the ){}(?![A-Za-z0-9]|[.,/]\d)"
_SEVERAL = "several"


def _bare(text: str) -> str:
    text = _FORMATTING.sub(lambda found: found[1] or "", plain(text).translate(_NARROW))
    return re.sub(r"[ \t]+", " ", text.replace("$", "")).strip()


def _by_label(value: Any) -> dict[str, str]:
    """Options as data sets write them: a list, an object by letter, or labels and texts side by side."""
    data = as_list(value) or cell_data(value)
    if isinstance(data, str):
        data = data.strip().splitlines() if "\n" in data.strip() else alternatives(data)
    if isinstance(data, dict) and isinstance(data.get("text"), list) and isinstance(data.get("label"), list):
        data = dict(zip(data["label"], data["text"], strict=False))
    elif isinstance(data, list) and all(isinstance(item, dict) and {"label", "text"} <= item.keys() for item in data):
        data = {item["label"]: item["text"] for item in data}
    elif isinstance(data, list) and len(data) <= len(ascii_uppercase):
        data = dict(zip(ascii_uppercase, data, strict=False))
        prefixes = {label: _PREFIX.match(as_text(text)) for label, text in data.items()}
        if all(found and found[1].upper() == label for label, found in prefixes.items()):
            data = {label: data[label][found.end() :] for label, found in prefixes.items() if found}
    if not isinstance(data, dict) or len(data) < 2 or any(isinstance(text, dict | list) for text in data.values()):
        raise GraderError(f"{show(value)} is not a list of 2 to 26 options, nor an object of options by letter")
    return {
        as_text(label).strip("(). ").upper(): as_text(text) for label, text in data.items() if text not in (None, "")
    }


class Options:
    """One question's options. Its methods give an option's label, `_SEVERAL`, or None for no option."""

    def __init__(self, texts: dict[str, str]) -> None:
        self.texts = {label: _bare(text).removesuffix(".") for label, text in texts.items()}

    @cached_property
    def _longest_first(self) -> list[tuple[str, str]]:
        return sorted((item for item in self.texts.items() if item[1]), key=lambda item: -len(item[1]))

    def _text_at(self, text: str, at: int) -> tuple[str, int] | None:
        """Case counts only between options that differ in nothing else, such as Aa and AA."""
        found = []
        for label, option in self._longest_first:
            end = at + len(option)
            goes_on = re.match(r"[A-Za-z0-9]|[.,/]\d|[-^]\w", text[end : end + 2]) and option[-1] < "\u2e80"
            if caseless(text[at:end]) == caseless(option) and not goes_on:
                found.append((-end, text[at:end] != option, label))
        return (min(found)[2], -min(found)[0]) if found else None

    def _one_at(self, text: str, at: int) -> tuple[str, int] | None:
        """The option that is named there, and where its name ends."""
        at = opening.end() if (opening := _OPENING.match(text, at)) else at
        by_text, letter = self._text_at(text, at), _LABEL.match(text, at)
        if not letter or (label := letter[2].upper()) not in self.texts or (by_text and by_text[1] > letter.end()):
            return by_text
        is_a_word = letter[2] in ("A", "I") or letter[2].islower() or letter[2].isdigit()
        if (
            is_a_word
            and not letter[3]
            and (_GOES_ON.match(text, letter.end()) or re.match(r" \d", text[letter.end() :][:2]))
        ):
            return self._text_at(text, letter.end() + 1) if letter[2] in "aA" else by_text
        gap = re.compile(r"""[ .:,*"(-]{0,5}""").match(text, letter.end())
        if gap and (then := self._text_at(text, gap.end())):
            if self.texts[then[0]] == self.texts[label]:
                return label, then[1]
            if _ENDS.match(text, then[1]):  # one option's letter with another's text
                return _SEVERAL, then[1]
        return label, letter.end()

    def at(self, text: str, at: int) -> tuple[str, int] | None:
        """Like `_one_at`, but "A or B" names several. In "B, and A is wrong", A starts a clause of its own."""
        if not (first := self._one_at(text, at)):
            return None
        second = self._one_at(text, joins.end()) if (joins := _JOINS.match(text, first[1])) else None
        if second and second[0] != first[0] and not re.match(r" (?:is|was|would)\b", text[second[1] : second[1] + 8]):
            return _SEVERAL, second[1]
        return first

    def whole(self, text: str) -> str | None:
        found = self.at(text, 0)
        return found[0] if found and not text[found[1] :].strip(" .!:*_\"'})」") else None

    def _first_line(self, text: str) -> str | None:
        return self.whole(text.partition("\n")[0])

    def _stated(self, text: str) -> tuple[str | None, int] | None:
        """The last option that the text calls its answer."""
        stated: list[tuple[int, str | None]] = []
        for cue in _CUE.finditer(text):
            if not cue["firm"] and _SUPPOSING.search(text, max(0, cue.start() - 40), cue.start()):
                continue
            is_unreal = _UNREAL.search(text, max(0, cue.start() - 200), cue.end())
            if is_unreal and (stated or self._first_line(text)) and not _CORRECTION.search(text, 0, cue.start()):
                continue  # an aside after the answer
            if found := self.at(text, cue.end()):
                stated.append((found[1], None if _DENIAL.match(text, found[1]) else found[0]))
            elif cue["firm"] or re.match(r":? \(?(?:none|neither|either|[A-Z]\b(?! [a-z]))", text[cue.end() :][:12]):
                stated.append((cue.end(), None))
        for praise in _PRAISE.finditer(text):
            start = max(text.rfind(mark, 0, praise.start()) for mark in (". ", "\n", ": ", "; ")) + 1
            clause = re.split(r"(?i)\b(?:but|so|therefore|thus|hence)\b", text[start : praise.start()][-300:])[-1]
            is_plain = not _SUPPOSING.search(clause) and text[praise.end() :][:1] != "?"
            if is_plain and (label := self._only_one_in(clause)) and not any(end >= start for end, _ in stated):
                stated.append((praise.end(), label))
        end, label = max(stated, key=lambda item: item[0], default=(0, None))
        return (label, end) if stated else None

    def _concluded(self, text: str) -> str | None:
        """As in "so it is C." """
        named = (self.at(text, cue.end()) for cue in reversed(list(_SOFT_CUE.finditer(text))))
        return next((found[0] for found in named if found and _ENDS.match(text, found[1])), None)

    def _only_one_in(self, text: str) -> str | None:
        labels, rest = set(), text
        for contrast in reversed(list(re.finditer(r",(?: and)? not ", text))):  # "It is Paris, not London"
            if rejected := self.at(rest, contrast.end()):
                rest = rest[: contrast.start()] + rest[rejected[1] :]
        for label, option in self._longest_first:
            *before_it, after_it = re.split(_NAMED.format(re.escape(option)), rest)
            if before_it and option[-1].isdecimal() and re.search(r"\d", after_it):
                return None  # a number in the working, and not its result
            labels |= {label} if before_it else set()
            rest = " ".join([*before_it, after_it])
        for letter in _MARKED_LETTER.finditer(rest):
            name, before = letter[0].strip("()"), rest[: letter.start()][-12:]
            is_a_word = letter[0] in ("A", "I") and _GOES_ON.match(rest, letter.end())
            is_part_of_a_name = re.search(r"(?i)\b(?:vitamin|type|plan|hepatitis|class|group|point) \Z", before)
            labels |= {name} if name in self.texts and not is_a_word and not is_part_of_a_name else set()
        if _DOUBT.search(rest) or not labels:
            return None
        return labels.pop() if len(labels) == 1 else _SEVERAL

    def _unstated(self, text: str) -> tuple[str | None, int]:
        lines = text.split("\n")
        if label := self._concluded(lines[-1]):
            return label, len(text)
        heads = [
            found if (found := self.at(line, 0)) and re.match(r"\W*\w{1,3}[.):]", line) else None for line in lines
        ]
        is_a_list = len({head[0] for head in heads if head}) > 1
        alone = [label for line in lines if (label := self.whole(line))]
        if len(set(alone)) == 1 and self.whole(lines[-1]) and not (is_a_list and heads[-1]):
            return alone[0], len(text)
        first = self.at(text, 0)
        if first and not is_a_list and len(set(alone)) < 2 and (heads[0] or _ENDS.match(text, first[1])):
            if _DOUBT.search(re.split(r"(?<!\A.)[.\n]", text[first[1] :])[0][:15]) or len(_listed(lines[0])) > 1:
                return None, 0
            return first
        return self._only_one_in(text), len(text)

    def settled_on(self, answer: str) -> str | None:
        text = _bare(answer if len(answer) < 2 * _READ else f"{answer[:_READ]}\n{answer[-_READ:]}")
        first = _NEXT_QUESTION.split(text, maxsplit=1)[0]  # a base model may make up another, and answer that
        if first != text and (self._first_line(first) or self._stated(first)):
            text = first.strip()
        if label := self.whole(text):
            return label
        label, end = self._stated(text) or self._unstated(text)
        if correction := _CORRECTION.search(text, end):
            return (
                self._concluded(text[correction.start() :])
                or self.whole(text[correction.end() :].lstrip(",."))
                or label
            )
        return label


def _listed(line: str) -> set[str]:
    return set(re.findall(r"(?<!\S)\(?([A-Z])[.)] ", line))


@dataclass(frozen=True, kw_only=True)
class Choice(TextGrader):
    """Passes when the answer settles on the right option."""

    options: str | Sequence[str] = ()
    index_from: int | None = None

    passes_expected = False  # it may be an index

    @property
    def context_columns(self) -> Sequence[str]:
        return [self.options] if isinstance(self.options, str) else list(filter(None, self.options))

    def lack(self, case: Case, settings: Settings) -> Lack | None:
        blanks = (None, "") if isinstance(self.options, str) else (None,)  # a question may have fewer options
        lacks = (lack_of_column(column, case, blanks) for column in self.context_columns[:2])
        return super().lack(case, settings) or next(filter(None, lacks), None)

    def check(self, case: Case) -> tuple[Options, str]:
        cells = [case.vars.get(column) for column in self.context_columns]
        texts = (
            _by_label(cells[0] if isinstance(self.options, str) else cells) if cells else dict.fromkeys(_LETTERS, "")
        )
        options, value = Options(texts), as_text(self.needed(case)).strip()
        if self.index_from is not None:
            by_index = {str(n): label for n, label in enumerate(texts, self.index_from)}
            if label := by_index.get(value.removesuffix(".0")):
                return options, label
            raise GraderError(f"{show(value)} is not an index from {self.index_from} into {len(texts)} options")
        if (label := options.whole(_bare(value))) and label != _SEVERAL:
            return options, label
        fix = "for an index, set `index_from` to 0 or 1" if value.isdecimal() else "`options` names their column"
        raise GraderError(f"{show(value)} is not the letter or the text of one option; {fix}")

    def grade(self, case: Case, reply: Reply) -> Grade:
        (options, right), answer = self.check(case), self.text(reply.output)
        chosen = options.settled_on(answer)
        if chosen is None or chosen == _SEVERAL:
            raise WrongAnswer(f"{show(answer[-80:])} chooses {'several options' if chosen else 'no option'}")
        names = {label: f"{label} {show(text)}" if text else label for label, text in options.texts.items()}
        if chosen == right or options.texts[chosen] == options.texts[right] != "":
            return verdict(True, f"chose {names[chosen]}")
        return verdict(False, f"chose {names[chosen]}, expected {names[right]}")
