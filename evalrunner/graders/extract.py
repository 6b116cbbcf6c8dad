"""The part of an output that a grader reads, as `app.answer` and `extract` choose it.

A model's thinking is stored but never graded. Users' regular expressions run under a time limit.
"""

import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from evalrunner.apps import APPS, AppOptions
from evalrunner.cases.spellings import ALIKE
from evalrunner.errors import GraderError
from evalrunner.graders.base import Comparing, Job, WrongAnswer, answer_data, show, structure_in
from evalrunner.graders.options import GraderOptions
from evalrunner.records import Json, Transcript, as_text
from evalrunner.user_json import json_path

if TYPE_CHECKING:
    from regex import Match, Pattern


_NAME = r"(?:seed:)?(?:think|thinking|thought|thoughts|reasoning|scratchpad)"
_OPENS = (
    rf"<{_NAME}>|\[THINK\]|◁think▷|<\|(?:begin_of_thought|START_THINKING)\|>"
    r"|<\|channel\|>analysis<\|message\|>|<\|channel>thought"
)
_CLOSES = (
    rf"</{_NAME}>|\[/THINK\]|◁/think▷|<\|(?:end_of_thought|END_THINKING)\|>|<channel\|>"
    r"|(?:<\|end\|><\|start\|>assistant)?<\|channel\|>final<\|message\|>"
)
_TAG = re.compile(rf"(?=[<\[◁])(?:(?P<opens>{_OPENS})|{_CLOSES})", re.IGNORECASE)
# As `ollama run` and Open WebUI give it, and as gpt-oss writes it when its special tokens are dropped.
_UNTAGGED = re.compile(
    r"(?s)Thinking\.\.\.\r?\n.*?\.\.\.done thinking\.\s*|analysis.*?assistantfinal\s*"
    r'|\s*<details type="reasoning".*?</details>\s*'
)
_OPENING_QUOTE = re.compile(r"""(?<![^\s(\[{*=:,/])(?:``?|["'])\Z""")
_OPENING_FENCE = re.compile(r"\s{0,9}```(?:xml)?\s{0,9}")
THINKING_BLOCKS = ("thinking", "redacted_thinking", "reasoning", "reasoning_text", "reasoning_content")
_OF_A_BLOCK = re.compile(
    r"type|text|content|summary|signature|data|id|index|stat.*|(?:think|reason|encr|provid|extra).*"
)
_FIELDS = ("reasoning_content", "reasoningContent", "thinking_blocks", "reasoning_details")


def names_thinking(text: str) -> bool:
    """Whether a grader's own text, such as its pattern, is about the tags. Then it must be shown them."""
    return bool(_TAG.search(text.replace("\\", "")))


def without_thinking(value: Any) -> Any:
    """An output or a message's content, or the very same object if it holds no thinking."""
    if isinstance(value, str):
        return _of_text(value)
    if not isinstance(value, dict | list) or (kept := _of_data(value)) == value:
        return value
    if isinstance(kept, list) and all(isinstance(block, dict) and block.get("type") == "text" for block in kept):
        return "".join(str(block.get("text", "")) for block in kept)
    return kept


def messages_without_thinking(messages: Sequence[Json]) -> list[Json]:
    """What a user or a tool said stays as it is, tags and all."""
    return [_of_message(message) if message["role"] == "assistant" else message for message in messages]


def _of_message(message: Json) -> Json:
    if not isinstance(content := message["content"], list):
        return message | {"content": without_thinking(content)}
    blocks = (block for block in content if block.get("type") not in THINKING_BLOCKS)
    return message | {"content": [_of_data(block) if block.get("type") == "text" else block for block in blocks]}


def _of_data(value: Any) -> Any:
    if isinstance(value, list):
        return [_of_data(item) for item in value if not _is_block(item)]
    if isinstance(value, dict):
        fields = (*_FIELDS, "reasoning", "thinking") if value.get("role") == "assistant" else _FIELDS
        return {key: _of_data(item) for key, item in value.items() if key not in fields}
    return _of_text(value) if isinstance(value, str) else value


def _is_block(item: Any) -> bool:
    """{"type": "reasoning", "question": ...} is the app's own data."""
    if not isinstance(item, dict):
        return False
    if item.get("type") in THINKING_BLOCKS:
        return len(item) > 1 and all(map(_OF_A_BLOCK.fullmatch, item))
    return (item.get("thought") is True and "text" in item) or item.keys() == {"reasoningContent"}


def _has_tags(text: str) -> bool:
    """In a long text, `find` is many times faster than the pattern's own search."""
    for mark in "<[◁":
        at = -1
        while (at := text.find(mark, at + 1)) >= 0:
            if _TAG.match(text, at):
                return True
    return False


def _has_thinking_field(text: str) -> bool:
    """The words are much quicker to look for than the pattern."""
    has_word = "thinking" in text or '"reasoning' in text or '"thought' in text
    return has_word and bool(re.search(r'"(?:\w*thinking|reasoning|thought)', text))


def _of_text(text: str) -> str:
    if untagged := _UNTAGGED.match(text):
        text = text[untagged.end() :]
    has_tags = _has_tags(text)
    if text[:1] in ("{", "[") and (has_tags or _has_thinking_field(text)):
        with suppress(ValueError, RecursionError):  # cutting at a tag would break the JSON
            kept = without_thinking(data := json.loads(text))
            return text if kept is data else kept if isinstance(kept, str) else json.dumps(kept, ensure_ascii=False)
    return _cut(text) if has_tags else text


def _cut(text: str) -> str:
    """A closing tag alone ends thinking that the prompt began. An opening tag alone begins thinking without end."""
    kept: list[str] = []
    start, fences, counted = 0, 0, 0
    opening: re.Match[str] | None = None
    for tag in _TAG.finditer(text):
        if opening is None:
            fences, counted = fences + text.count("```", counted, tag.start()), tag.start()
        quote = _OPENING_QUOTE.search(text, max(0, tag.start() - 2), tag.start())
        is_quoted = quote and text.startswith(quote[0], tag.end())
        # A model that is asked for XML may put its whole reply, thinking first, in a code block.
        is_code = opening is None and fences % 2 and not _OPENING_FENCE.fullmatch(text, 0, tag.start())
        if is_quoted or is_code:
            continue
        if tag["opens"]:
            opening = opening or tag
            continue
        if opening:
            kept.append(text[start : opening.start()])
        else:
            kept.clear()
        start, counted, opening = tag.end(), tag.end(), None
    if opening and not text[start : opening.start()].rpartition("\n")[2].strip():  # amid a sentence it is only named
        return "".join([*kept, text[start : opening.start()]]).strip()
    return "".join([*kept, text[start:]]).strip() if start else text


TIME_LIMIT_S = 1.0
_MOST_CORRECTIONS = 20
_STARTS_WITH_A_CUE = re.compile(r"(?:\(\?[a-z]+\))?(?:\\b)?(?:[^\W\d]|#|\[[A-Za-z]{2}\])(?![?*+{])")
_VERBOSE = re.compile(r"\(\?[a-zA-Z01]*x")
_PIECE = re.compile(r"(?s)\\[NpP]\{[^}]*\}|\\.|\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]\\])*\]|\(\?[\w-]+[:)]|\{[\d ,]+\}|.")
_CLASSES = {character: f"[{group}]" for group in ALIKE for character in group}


@lru_cache(maxsize=4096)
def compile_pattern(pattern: str, case_sensitive: bool = True) -> "Pattern[str]":
    import regex

    try:
        return regex.compile(pattern, 0 if case_sensitive else regex.IGNORECASE)
    except (regex.error, ValueError, KeyError, RecursionError, OverflowError) as error:
        raise GraderError(f"{show(pattern)} is not a valid regex: {error}") from error


def search(pattern: str, text: str, case_sensitive: bool = True) -> "Match[str] | None":
    try:
        return compile_pattern(pattern, case_sensitive).search(text, timeout=TIME_LIMIT_S)
    except (TimeoutError, MemoryError) as error:
        raise _too_slow(pattern) from error


def last_match(pattern: str, text: str) -> "Match[str] | None":
    """The last that is not empty. With a cue, as in "Answer: (.*)", it may lie inside the one before it."""
    compiled, last = compile_pattern(pattern), None
    try:
        for match in compiled.finditer(text, timeout=TIME_LIMIT_S):
            last = match if last is None or match.end() > match.start() else last
        for _ in range(_MOST_CORRECTIONS if compiled.groups and _STARTS_WITH_A_CUE.match(pattern) else 0):
            if not last or last.start(1) <= last.start():
                break
            if not (inner := compiled.search(text, last.start(1), last.end(), timeout=TIME_LIMIT_S)):
                break
            last = inner
    except (TimeoutError, MemoryError) as error:
        raise _too_slow(pattern) from error
    return last


@lru_cache(maxsize=4096)
def widened(pattern: str) -> str:
    """With each bare quote, space or hyphen standing for its typographic forms too. Classes and escapes stay."""
    if _VERBOSE.search(pattern) or not (pattern.isascii() or any(map(str.isalnum, pattern))):
        return pattern
    return _PIECE.sub(lambda piece: _CLASSES.get(piece[0], piece[0]), pattern)


def _too_slow(pattern: str) -> GraderError:
    for plain, wide in _CLASSES.items():
        pattern = pattern.replace(wide, plain)
    return GraderError(f"the regex {show(pattern)} ran past its limit of {TIME_LIMIT_S:g} s")


NO_ANSWER = "`app.answer` finds nothing"
PATH_NOT_FOUND = re.compile(r'`extract` "\$.*?" finds nothing')  # in a grade's reason
_BARE_PATH = re.compile(r"\w+(\.\w+|\[\d+\])*")


class OutputForm(NamedTuple):
    """What the app's config says about its outputs."""

    answer: str | None = None  # a JSON path
    from_program: bool = False  # a program's JSON text is an object, while a model's is all its own answer
    is_a_file: bool = False  # in which a tag is content, never thinking

    @classmethod
    def of(cls, app: Json) -> "OutputForm":
        return cls(app.get("answer"), not APPS.get(app.get("type", ""), AppOptions).is_model)

    def is_missing(self, answer: Any) -> bool:
        """A model may mean to say nothing, as when it refuses. A program that prints nothing has given no answer."""
        return answer is None or (self.from_program and isinstance(answer, str) and not answer.strip())

    def answer_in(self, output: Any) -> Any:
        """Plain text is its own answer, so that an app may return either."""
        if self.answer is None or (data := structure_in(output)) is None:
            return output
        if (found := json_path(data, self.answer)) in ([], [None]):
            raise WrongAnswer(f"{NO_ANSWER} at {self.answer} in {show(output)}")
        return found[0] if len(found) == 1 else found


@dataclass(frozen=True, kw_only=True)
class AnswerOptions(GraderOptions):
    """The options of a grader that reads the answer."""

    extract: str | None = None  # a JSON path if it starts with $, else a regex
    occurrence: str = "last"
    verbatim: bool = False

    def check_options(self) -> None:
        if self.extract is None:
            return
        if self.extracts_data:
            _select({}, self.extract)
        elif _BARE_PATH.fullmatch(self.extract):
            raise GraderError(f'`extract` is a regex that can only find itself; a JSON path is "$.{self.extract}"')
        else:
            compile_pattern(self.extract)

    @property
    def extracts_data(self) -> bool:
        return self.extract is not None and self.extract.startswith("$")

    @cached_property
    def sees_thinking(self) -> bool:
        own = [self.extract, *(getattr(self, name, None) for name in ("value", "rubric"))]
        return self.verbatim or names_thinking(as_text(own))

    def whole(self, output: Any) -> Any:
        return output if self.sees_thinking else without_thinking(output)

    def read(self, output: Any, form: OutputForm) -> Any:
        whole = output if form.is_a_file else self.whole(output)
        if whole == "" != output:
            raise WrongAnswer("the output holds only thinking, and no answer")
        if self.extract is None:
            return form.answer_in(whole)
        if self.extracts_data:
            if found := _select(answer_data(whole), self.extract):
                return found[0] if len(found) == 1 else found
        else:
            pattern = self.extract if self.verbatim else widened(self.extract)
            whole = form.answer_in(whole)
            if match := (last_match if self.occurrence == "last" else search)(pattern, as_text(whole)):
                return self.captured(match, next((n for n, g in enumerate(match.groups(), 1) if g is not None), 0))
        raise WrongAnswer(f"`extract` {show(self.extract)} finds nothing in {show(whole)}")

    def captured(self, match: "Match[str]", group: int) -> str:
        return match[group]

    def require_an_answer(self, output: Any, form: OutputForm) -> None:
        """For a check of what is not said, which no answer at all would pass."""
        if not self.verbatim and form.is_missing(output if self.extracts_data else form.answer_in(output)):
            raise WrongAnswer("the app gave no answer")


@dataclass(frozen=True, kw_only=True)
class TextGrader(AnswerOptions, Comparing):
    form: OutputForm = OutputForm()  # noqa: RUF009  # the app's, and no option of the grader

    def answer(self, output: Any) -> Any:
        return self.read(output, self.form)

    def text(self, output: Any) -> str:
        """The answer, for a grader that looks for something in it."""
        answer = self.answer(output)
        if not (self.extract or self.form.answer or self.verbatim):
            _refuse_object(structure_in(answer) if self.form.from_program or not isinstance(answer, str) else None)
        return as_text(answer)

    def text_of(self, job: Job) -> str:
        """`text` for a slow grader, whose `form` is not set."""
        return replace(self, form=OutputForm.of(job.app)).text(job.transcript.output)


def _refuse_object(data: Any) -> None:
    """What is looked for may be in any field, such as the retrieved text. A list of plain values has no fields."""
    if isinstance(data, dict):
        texts = [key for key, value in data.items() if isinstance(value, str) and key.isidentifier()]
        likely = [key for key in ("answer", "text", "output", "response", "result", "content", "reply") if key in texts]
        what, path = f"an object ({', '.join(list(data)[:8])})", f"$.{[*likely, *texts, 'FIELD'][0]}"
    elif isinstance(data, list) and any(isinstance(item, dict | list) for item in data):
        what, path = "a list that holds objects or lists", "$[0]"
    else:
        return
    raise GraderError(
        f"the output is {what}, and nothing says which part is the answer: "
        f"set `app.answer` or `extract` to a JSON path such as {path}, or to $ for all of it"
    )


def _select(data: Any, path: str) -> list[Any]:
    try:
        return json_path(data, path)
    except ValueError as error:
        raise GraderError(f"`extract` starts with $, so it is read as a JSON path: {error}") from error


_NEVER_THE_MODELS = {"tool_calls", "stop_reason"}


def needs_whole(transcript: Transcript, paths: Iterable[str | None]) -> bool:
    """Whether any of these JSON paths leads into the object, and not into the JSON that the model wrote."""
    if (whole := structure_in(transcript.whole_output)) is None:
        return False
    return any(_leads_into(whole, path, transcript.output) for path in paths if path)


def _leads_into(whole: Any, path: str, text: Any) -> bool:
    if path == "$":
        return isinstance(whole, dict)
    if isinstance(whole, dict) and "role" in whole and path.removeprefix("$.") in whole.keys() - _NEVER_THE_MODELS:
        return False  # `$.id` or `$.content` of a message is far more likely the model's own
    try:
        return bool(json_path(whole, path)) and not json_path(structure_in(without_thinking(text)), path)
    except (ValueError, RecursionError):  # the grader reports it
        return False
