"""Rebuilds what an app did from the model calls that it made.

A request that holds an earlier reply continues that call, so the calls form trees. In each turn, the path to the call
that gave the answer is the main conversation. Other calls are side calls, retries or sub-agents. Their tool calls are
placed in the conversation too, so that graders see each one once.
"""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from evalrunner.apps.base import attach, has_attachments
from evalrunner.cases import json_in, message_text, to_anthropic
from evalrunner.cases.blocks import CALLS, is_known
from evalrunner.llm.calls import TracedCall, TracedTurn
from evalrunner.process import shortened
from evalrunner.records import TRUNCATED, Json, Step, as_text
from evalrunner.store import SECRETS

_LONGEST_NAME = 60
_LONGEST_ASIDE = 8000  # bytes kept of each prompt outside the main conversation
_SHORTEST_LEFT_OUT = 500  # characters
_MEDIA = ("image", "document", "media")


@dataclass(slots=True)
class _Turn:
    asked: list[Json]  # the case's messages or, in a later turn, the user's reply
    output: Any
    question: str  # the last of them, as text
    is_first: bool


@dataclass(slots=True, eq=False)
class _Node:
    call: TracedCall
    turn: _Turn
    parent: "_Node | None"
    new: Sequence[Json]  # what its request adds to its parent's reply
    question: str  # the last thing that its user said
    rounds: int  # how many times the path to it has sent tool results
    agent: str = ""
    children: list["_Node"] = field(default_factory=list)

    @property
    def reply(self) -> Json:
        return _reply_of(self.call)


def _reply_of(call: TracedCall) -> Json:
    return {"role": "assistant", "content": list(call.content)}


def _blocks(message: Json, *types: str) -> list[Json]:
    content = message["content"]
    return [block for block in content if block["type"] in types] if isinstance(content, list) else []


def _id(block: Json) -> str:
    """Of a tool call, or of the call that a result answers. An app or a server may send anything."""
    return str(block.get("tool_use_id") or block.get("id"))


def _without(blocks: list[Json], message: Json) -> Json:
    return message | {"content": [block for block in message["content"] if block not in blocks]} if blocks else message


def _gist(reply: Json) -> str:
    """What survives when a framework sends a reply back. It may drop thinking, join texts and write new ids."""
    calls = [(block.get("name"), block.get("input")) for block in _blocks(reply, "tool_use")]
    return json.dumps(calls, sort_keys=True) if calls else "".join(message_text(reply).split())


def _questions(messages: Sequence[Json]) -> Iterator[tuple[int, str]]:
    """What the user said, and where, from the end."""
    for n in reversed(range(len(messages))):
        message = messages[n]
        if message["role"] == "user" and not _blocks(message, "tool_result"):
            yield n, message_text(message)


def _last_question(messages: Sequence[Json]) -> tuple[int, str]:
    return next(_questions(messages), (0, ""))


class _Forest:
    """The calls so far, with the ways in which a later request can refer to them."""

    def __init__(self) -> None:
        self.nodes: list[_Node] = []
        self._by_id: dict[str | None, _Node] = {}
        self._by_gist = defaultdict[str, list[_Node]](list)
        self._by_tool_id = defaultdict[str, list[_Node]](list)

    def add(self, call: TracedCall, turn: _Turn) -> _Node:
        if call.step.agent == "embeddings":  # they are no part of any conversation
            call = TracedCall(call.step)
        parent, start = self._parent_of(call)
        new = list(call.messages[start:])
        if parent and new:
            new[0] = self._without_older_results(new[0], parent)
        question = _last_question(new)[1] or (parent.question if parent else "")
        rounds = parent.rounds + any(_blocks(message, "tool_result") for message in new) if parent else 0
        node = _Node(call, turn, parent, new, question, rounds)
        node.agent = call.step.agent or _name(node)
        self.nodes.append(node)
        if parent:
            parent.children.append(node)
        if call.content:
            self._by_id[call.id] = node
            self._by_gist[_gist(node.reply)].append(node)
            for block in _blocks(node.reply, "tool_use"):
                self._by_tool_id[_id(block)].append(node)
        return node

    def _parent_of(self, call: TracedCall) -> tuple[_Node | None, int]:
        """The call whose reply comes last in this request, and where the request goes on from it."""
        if call.previous_id:
            return self._by_id.get(call.previous_id), 0
        messages = call.messages
        for n in reversed(range(len(messages))):
            if messages[n]["role"] == "assistant":
                if found := self._authors(messages, n):
                    return _likeliest(found, messages, n), n + 1
            elif results := _blocks(messages[n], "tool_result"):  # the call itself may be trimmed, or only referred to
                found = self._by_tool_id.get(_id(results[-1]), [])
                if found and not (n and self._authors(messages, n - 1)):
                    return _likeliest(found, messages, n - 1), n
        return None, 0

    def _without_older_results(self, message: Json, parent: _Node) -> Json:
        """Where a request only refers to the calls, the results of all its rounds stand in one message."""
        results = _blocks(message, "tool_result")
        older = [block for block in results if parent not in self._by_tool_id.get(_id(block), [parent])]
        return _without(older, message)

    def _authors(self, messages: Sequence[Json], n: int) -> list[_Node]:
        found = self._by_gist.get(_gist(messages[n]), [])
        if not found or _blocks(messages[n], "tool_use"):
            return found
        # An example in a prompt may have the same short text as a reply, but it follows another question.
        _, asked = _last_question(messages[:n])
        return [node for node in found if not asked or asked == node.question]


def _likeliest(nodes: list[_Node], messages: Sequence[Json], n: int) -> _Node:
    """Which of these wrote message `n`. Some servers give every tool call the same id."""
    if len(nodes) == 1 or n < 0:
        return nodes[-1]
    ids = [_id(block) for block in _blocks(messages[n], "tool_use")]
    return max(
        reversed(nodes),
        key=lambda node: (
            [_id(block) for block in _blocks(node.reply, "tool_use")] == ids,
            node.call.messages[-1:] == messages[n - 1 : n],
            not any(child.call.content for child in node.children),  # of identical calls, each is continued once
        ),
    )


def _name(node: _Node) -> str:
    """The first words of its instructions, without the case's text, so that a stage has one name in every trial."""
    if not (text := node.call.system.strip()):
        if node.parent:
            return node.parent.agent
        label = re.match(r"\s*([^\n:]{1,200})[:\n]", node.question)  # as in "Summarise this: ..."
        text = label[1] if label and label[1] not in node.turn.question else ""
    if len(node.turn.question) > 3:
        text = text.partition(node.turn.question)[0]
    name = " ".join(SECRETS.hide(text[:_LONGEST_ASIDE])[: 4 * _LONGEST_NAME].split()).lstrip("# ")
    sentences = re.split(r"(?<=[.!?]) ", name)
    name = " ".join(sentences[: 2 if "helpful" in sentences[0] else 1])  # that opening tells no two agents apart
    return name if len(name) <= _LONGEST_NAME else name[:_LONGEST_NAME].rsplit(" ", 1)[0] + "…"


def _share_of_answer(reply: Json, output: Any) -> float:
    """1 if its reply is the app's output, less if the app added to it or took a part of it, and otherwise 0."""
    said, answer = message_text(reply).strip(), as_text(output).strip()
    given = [json_in(said), *(block.get("input") for block in _blocks(reply, "tool_use"))]
    if answer and (said == answer or json_in(output) in given):
        return 1.0
    return 0.5 if answer and (answer in said or (said in answer and 2 * len(said) > len(answer))) else 0.0


def is_side_call(cut_off: TracedCall, calls: Sequence[TracedCall], output: Any) -> bool:
    """Whether the app got text from this call, as for a title or a summary, and its answer from a whole reply."""
    reply = _reply_of(cut_off)
    if cut_off.tools or not (said := message_text(reply).strip()):
        return False
    whole = [_reply_of(call) for call in calls if call.step.stop_reason not in TRUNCATED]
    if not _share_of_answer(reply, output) and any(_share_of_answer(other, output) for other in whole):
        return True
    fields = output.values() if isinstance(output, dict) else ()  # as in {"title": ..., "answer": ...}
    return any(len(text := message_text(other).strip()) > len(said) and text in fields for other in whole)


def _main_path(nodes: list[_Node], turn: _Turn) -> list[_Node]:
    """From the first call of the turn's main conversation to its last."""

    def rank(node: _Node) -> tuple[object, ...]:
        is_asked = turn.question in node.question
        said = len(message_text(node.reply))
        return _share_of_answer(node.reply, turn.output), node.rounds, bool(node.call.tools), is_asked, said

    path: list[_Node] = []
    node = max((node for node in reversed(nodes) if node.call.messages), key=rank, default=None)
    while node and node.turn is turn:
        path.append(node)
        node = node.parent
    return path[::-1]


def _is_retried(node: _Node, others: Sequence[_Node]) -> bool:
    """Whether the app dropped this reply, and went on with the same one from an identical request."""
    return not node.children and any(
        (other.call.messages, other.call.system, other.parent) == (node.call.messages, node.call.system, node.parent)
        and _gist(other.reply) == _gist(node.reply)
        for other in others
    )


def _tool_use_aside(nodes: list[_Node], main: Sequence[_Node]) -> dict[_Node, list[Json]]:
    """For each call outside the main conversation that used tools: its reply, and their results."""
    on_main = set(main)
    acting = [node for node in nodes if any(b["type"] in CALLS or not is_known(b) for b in node.call.content)]
    used = [node for node in acting if node.children or node in on_main]
    found = {}
    for n, node in enumerate(acting):
        if node in on_main or _is_retried(node, [*used, *acting[n + 1 :]]):
            continue
        ids = {_id(block) for block in _blocks(node.reply, *CALLS)}
        sent = (block for child in node.children for message in child.new for block in _blocks(message, "tool_result"))
        results = {_id(block): block for block in sent if _id(block) in ids}
        found[node] = [node.reply | {"agent": node.agent}]
        found[node] += [{"role": "user", "content": list(results.values())}] if results else []
    return found


def _opening(node: _Node) -> list[Json]:
    """The user's side of a turn as the model saw it, without the history that the conversation already has."""
    asked, start = node.turn.asked, _last_question(node.new)[0]
    examples = node.new[:start] if node.turn.is_first and len(asked) <= 1 else ()
    is_plain = not any(_blocks(message, *CALLS, "tool_result") for message in examples)
    seen = list(node.new if node.parent else [*(examples if is_plain else ()), *node.new[start:]])
    if not asked:
        return seen
    if has_attachments(asked[-1]):  # the run has one copy of each
        seen = [_without(_blocks(message, *_MEDIA), message) for message in seen]
    for n, text in _questions(seen):
        if node.turn.question in text:
            stored = _blocks(asked[-1], *_MEDIA) if has_attachments(asked[-1]) else []
            seen[n] = attach(stored, seen[n]) if stored else seen[n]
            return [*asked[:-1], *seen]
    return [*asked, *seen]


def _conversation(nodes: list[_Node], main: list[_Node]) -> list[Json]:
    """One turn. Tool calls made aside come before the next call of the main conversation, or before its answer."""
    aside, messages, waiting = _tool_use_aside(nodes, main), list[Json](), list[Json]()
    later = nodes[nodes.index(main[-1]) :]
    on_main = set(main)
    for node in nodes[: len(nodes) - len(later)]:
        if node in on_main:
            messages += [*(node.new if messages else _opening(node)), *waiting, node.reply]
            waiting = []
        waiting += aside.get(node, ())
    last, after = main[-1], [message for node in later for message in aside.get(node, ())]
    messages += [*(last.new if messages else _opening(last)), *waiting]
    messages += [last.reply] if last.call.content else []
    messages += after
    output = last.turn.output
    if output is not None and (after or _share_of_answer(last.reply, output) < 1 or not message_text(last.reply)):
        messages.append({"role": "assistant", "content": as_text(output)})
    return messages


class _Asides:
    """Keeps what was said outside the main conversation. A prompt that grows with each call is stored only once."""

    def __init__(self) -> None:
        self._systems: set[str] = set()
        self._last_prompt: dict[str, str] = {}  # by agent

    def messages(self, node: _Node) -> list[Json]:
        kept = []
        if (system := node.call.system) and system not in self._systems:
            self._systems.add(system)
            kept.append({"role": "system", "content": self._new_part(system, f"system {node.agent}")})
        if text := _last_question(node.new)[1]:
            kept.append({"role": "user", "content": self._new_part(text, node.agent)})
        if text := message_text(node.reply):
            kept.append({"role": "assistant", "content": text})
        return kept

    def _new_part(self, text: str, key: str) -> str:
        text = SECRETS.hide(text)  # half of one would not be recognised later
        shared = len(os.path.commonprefix([text, self._last_prompt.get(key, "")]))  # noqa: RUF071
        self._last_prompt[key] = text
        if shared >= _SHORTEST_LEFT_OUT:
            text = f"[{shared:,} characters as in the earlier call]{text[shared:]}"
        return shortened(text, _LONGEST_ASIDE)


def _steps(nodes: list[_Node], main: set[_Node]) -> list[Step]:
    threads: dict[_Node, int] = {}
    count, asides, steps = 0, _Asides(), []
    retried = {(node.parent, node.agent, node.question) for node in main}
    for node in nodes:
        if node in main or (node.call.step.error and (node.parent, node.agent, node.question) in retried):
            threads[node] = 0
        elif node.parent and threads[node.parent]:
            threads[node] = threads[node.parent]
        else:
            threads[node] = count = count + 1
        tools = [str(block.get("name")) for block in _blocks(node.reply, *CALLS)]
        said = asides.messages(node) if threads[node] else ()
        steps.append(replace(node.call.step, agent=node.agent, thread=threads[node], tools=tools, messages=said))
    return steps


def rebuild(turns: Sequence[TracedTurn]) -> tuple[list[Step], list[Json] | None]:
    """The trial's steps and its messages. There are no messages unless the calls show all that the app did."""
    if not any(turn.calls for turn in turns):
        return [], None
    forest, main, messages = _Forest(), list[_Node](), list[Json]()
    for n, traced in enumerate(turns):
        asked = to_anthropic(traced.conversation[-1:] if n else traced.conversation)
        turn = _Turn(asked, traced.output, _last_question(asked)[1].strip(), is_first=n == 0)
        nodes = [forest.add(call, turn) for call in traced.calls]
        if path := _main_path(nodes, turn):
            main += path
            messages += _conversation(nodes, path)
        else:
            said = [] if turn.output is None else [{"role": "assistant", "content": as_text(turn.output)}]
            messages += [*turn.asked, *said]
    steps = _steps(forest.nodes, set(main))
    if all(node.call.step.error for node in main) or not all(turn.is_complete for turn in turns):
        return steps, None
    systems = dict.fromkeys({node.agent: node.call.system for node in main if node.call.system}.values())
    told = [message for message in messages if message["role"] == "system"]
    opening = to_anthropic([{"role": "system", "content": text} for text in systems] or told)
    return steps, [*opening, *(message for message in messages if message["role"] != "system")]
