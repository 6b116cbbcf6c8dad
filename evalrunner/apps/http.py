"""The `http` app: the user's own service. A successful response that holds no answer is an error."""

import json
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlsplit

from msgspec import UNSET

from evalrunner.apps.base import Exchange, Task, without_attachments
from evalrunner.apps.options import AppOptions, Aspect, Columns, any_column, check_variables, columns_named
from evalrunner.apps.program import Program
from evalrunner.apps.replies import (
    REPLY_FIELDS,
    as_reply,
    decode,
    excerpt,
    parse_json,
    parse_reply,
    select,
    with_response,
)
from evalrunner.apps.responses import STOP_KEYS, read_response
from evalrunner.apps.sending import (
    Template,
    check_cases_differ,
    check_placeholders,
    names_in,
    only_name,
    refuse_as_text,
)
from evalrunner.apps.streams import assemble, read_events
from evalrunner.cases import json_in, message_text
from evalrunner.cases.blocks import first
from evalrunner.cases.messages import holds_conversation
from evalrunner.context import RunContext
from evalrunner.documents import ConfigCursor
from evalrunner.errors import AppError, FatalError
from evalrunner.llm import CallFailed, Transient, proxy_for, retry_after, with_retries
from evalrunner.project.environment import expand_variables, variable_names
from evalrunner.records import Case, Json, Reply, Variant, as_text
from evalrunner.settings import Settings
from evalrunner.store import inline_attachments, map_text
from evalrunner.templates import is_plain, render, render_data, strings_in
from evalrunner.user_json import check_json_path

if TYPE_CHECKING:
    import aiohttp

# With these stop reasons, an empty answer comes from the model, and is no fault of the service.
_MAY_BE_EMPTY = ("max_tokens", "model_context_window_exceeded", "refusal", "tool_use")


def read_reply(status: int, headers: Mapping[str, str], body: str, path: str | None) -> Reply:
    """`path` is the app's `output`."""
    if not body.strip():
        raise AppError(f"the service answered {status} with an empty body")
    if status == 202 and not path:
        raise AppError(f"the service answered 202, so it has only accepted the request: {excerpt(body)!r}")
    if (events := read_events(body, headers)) is None:
        return _whole(body, path)
    reply = assemble(events, path)
    if not (reply.error or reply.messages or reply.output not in (None, "") or reply.stop_reason in _MAY_BE_EMPTY):
        raise AppError(f"the stream holds no answer: {excerpt(body)!r}")
    if path and isinstance(written := json_in(reply.output), dict) and (found := select(written, path)):
        return replace(reply, output=_one(found))  # the model streamed JSON, and `output` leads into that
    return reply


def _whole(body: str, path: str | None) -> Reply:
    data = parse_json(body, "the response") if path else json_in(body)
    found = select(data, path) if path else []
    answer = _one(found) if found else None
    if isinstance(data, dict) and _is_error(data, answer, path):
        fix = "" if path else "; if such an object is the app's answer, set `output: $`"
        raise AppError(f"the service reported an error: {excerpt(body, 500)!r}{fix}")
    response = _response_in(data, path)
    reply = with_response(as_reply(answer), response)
    has_other_result = reply.error or reply.messages or reply.stop_reason in _MAY_BE_EMPTY
    if path and not found and not has_other_result:
        raise AppError(f"the response has nothing at {path}: {excerpt(body)!r}")
    is_null = answer is None if path else body.strip() == "null" or (reply.output is None and "messages" in response)
    if is_null and not has_other_result:
        raise AppError(f"the answer{f' at {path}' if path else ''} is null: {excerpt(body)!r}")
    return reply if path else replace(reply, output=body, messages=())  # `unpack` finds the text in it


def _one(found: list[Any]) -> Any:
    return found[0] if len(found) == 1 else found


def _is_error(data: Json, answer: Any, path: str | None) -> bool:
    """An answer that is data may describe errors, as a validator's does. That is no error of the service."""
    if path and (not isinstance(answer, str | None) or "error" in path.lower()):
        return False
    if first(data, "error", "errorMessage") or data.get("status") == "error":
        return True
    has_failed = data.get("errors") or data.get("success") is False or data.get("ok") is False
    says_only_that = all(data[key] is None for key in data.keys() - {"errors", "success", "ok", "message", "detail"})
    return bool(has_failed) and (not answer or "message" in path if path else says_only_that)


def _response_in(data: Any, path: str | None) -> Json:
    """The SDK response that is the body, or that lies on `path`. If there is none, only the body's stop reason."""
    if not isinstance(data, dict):
        return {}
    inner = [value for key, value in data.items() if path and key in path]
    if response := next(filter(None, map(read_response, [data, *inner])), None):
        return response
    return {"stop_reason": reason} if isinstance(reason := first(data, *STOP_KEYS), str) else {}


def with_reported(reply: Reply, headers: Mapping[str, str], body: str, paths: Mapping[str, str]) -> Reply:
    """`reply`, with the fields that `paths` lead to. A field that the response leaves out stays unknown."""
    events = read_events(body, headers)
    # A stream's last value is its total. A path that fits no single event may be a filter over them all.
    places = [json_in(body)] if events is None else [*reversed(events), events]
    fields = {name: getattr(reply, name) for name in REPLY_FIELDS}
    for name, path in paths.items():
        matches = ([value for value in select(place, path) if value is not None] for place in places)
        if not (found := next(filter(None, matches), None)):
            continue
        try:
            fields[name] = _field(name, found)
        except AppError as error:
            raise AppError(f"cannot read `{name}` at {path}: {error}") from error
        if name == "usage":  # its price depends on the model
            named = (place.get("model") for place in [*found, *places] if isinstance(place, dict))
            fields["model"] = reply.model or next((model for model in named if isinstance(model, str)), None)
    kind = type(reply) if fields["messages"] is reply.messages else Reply
    return kind(**fields)


def _field(name: str, found: list[Any]) -> Any:
    """Several matches, such as one for each model call, are added up."""
    if name == "messages":
        listed = [message for value in found for message in (value if isinstance(value, list) else [value])]
        return parse_reply({name: found[0] if isinstance(found[0], str) else listed}).messages
    values = [getattr(parse_reply({name: value}), name) for value in found]
    if None in values:
        raise AppError(f"it has no token counts: {excerpt(as_text(_one(found)))}")
    return sum(values[1:], values[0])


LARGEST_RESPONSE = 16 * 2**20
_PROXY_GAVE_UP = (504, 524)
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_EXPRESSION = re.compile(r"\{\{[^{}]*\}\}")
_FIELD_VALUE = re.compile(rf"=(?:{_EXPRESSION.pattern}|[^&])*")


def _percent_encoding(value: re.Match[str]) -> str:
    """The template of a form's value, made to encode what it fills in, unless its author has done so."""
    if "urlencode" in value[0]:
        return value[0]
    return _EXPRESSION.sub(r"{% filter urlencode %}\g<0>{% endfilter %}", value[0])


class HttpApp(Program):
    def __init__(self, options: "HttpOptions", variant: Variant, context: RunContext) -> None:
        super().__init__(variant, context)
        self.options = options
        self.variables: dict[str, str] = {}
        parts = [options.url, options.headers, options.sent_body]
        self.url, self.headers, self.body = map_text(self._variables_as_values, parts)
        if isinstance(self.body, str) and "x-www-form-urlencoded" in as_text(self.headers).lower():
            self.body = _FIELD_VALUE.sub(_percent_encoding, self.body)
        self.reached = False
        self.proxy_for = cache(proxy_for)

    def _variables_as_values(self, text: str) -> str:
        """`${NAME}` becomes a template value, so that neither it nor a case's text is ever expanded twice."""
        self.variables |= {f"_env_{found[1]}": expand_variables(found[0]) for found in _VARIABLE.finditer(text)}
        return _VARIABLE.sub(r"{{ _env_\1 }}", text)

    @cached_property
    def session(self) -> "aiohttp.ClientSession":
        import aiohttp

        timeout_s = self.context.timeout_s  # of silence: an answer that is still streaming is not cut off
        session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),  # trials share nothing
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=timeout_s, sock_read=timeout_s),
        )
        self.context.resources.push_async_callback(session.close)
        return session

    async def call(self, given: Any, task: Task, exchange: Exchange) -> Reply:
        request = self._request(self._values(given, task, exchange))
        retries = self.context.settings.limits.retries
        try:
            (response, text, seconds), attempts = await with_retries(
                lambda: self._send(request), retries=retries, timeout_s=None
            )
        except CallFailed as failure:
            return Reply(attempts=failure.attempts, error=str(failure))
        try:
            reply = read_reply(response.status, response.headers, text, self.options.output)
        except AppError as error:
            reply = Reply(error=str(error))
        try:  # an answer that failed may still have been paid for
            reply = with_reported(reply, response.headers, text, paths) if (paths := self.options.paths) else reply
        except AppError as error:
            reply.error = reply.error or str(error)
        return replace(reply, latency_s=seconds, attempts=attempts)

    def _values(self, given: Any, task: Task, exchange: Exchange) -> Json:
        attached = inline_attachments([{"content": task.attachments}], self.context.run_folder)[0]["content"]
        return task.values | {
            "input": given,
            "model": self.variant.model,
            "effort": self.variant.effort,
            "messages": list(map(without_attachments, exchange.messages)),
            "message": message_text(exchange.messages[-1]) if exchange.messages else "",
            "session": exchange.session,
            "attachments": [block["source"] | {"data": str(block["source"]["data"])} for block in attached],
        }

    def _request(self, values: Json) -> Json:
        in_url = {
            name: map_text(lambda text: quote(text, safe=""), [value])[0]
            for name, value in values.items()
            if name in self.url
        }
        values |= self.variables
        body = render_data(self.body, values)
        return {
            "method": self.options.method,
            "url": render(self.url, in_url | self.variables),
            "headers": {name: render(value, values) for name, value in self.headers.items()},
            "data" if isinstance(body, str) else "json": body,
        }

    async def _send(self, request: Json) -> tuple["aiohttp.ClientResponse", str, float]:
        import aiohttp

        started = time.perf_counter()
        try:
            # aiohttp's own trust_env would also send the logins in ~/.netrc.
            proxy = self.proxy_for("://".join(urlsplit(request["url"])[:2]))
            async with self.session.request(**request, allow_redirects=False, proxy=proxy) as response:
                self.reached = True
                content = await _read(response)
        except aiohttp.ClientConnectorError as error:
            if not self.reached:
                raise FatalError(f"cannot reach {self.options.url}: {error}") from error
            raise Transient(str(error)) from error
        except aiohttp.SocketTimeoutError as error:
            raise self._too_slow(f"timed out after {self.context.timeout_s:g} s (limits.timeout_s)") from error
        except ValueError as error:  # a bad address, or a line break in a header
            cause = "the address is not valid" if isinstance(error, aiohttp.InvalidURL) else error
            raise AppError(f"cannot send the request to {self.options.url}: {cause}") from error
        except aiohttp.ClientResponseError as error:  # its text holds the address, with any secret percent-encoded
            raise Transient(f"{type(error).__name__}: {error.message}") from error
        except aiohttp.ClientError as error:
            raise Transient(f"{type(error).__name__}: {error}") from error
        if response.status >= 300:
            said = excerpt(content.decode(errors="backslashreplace"), 500)
            message = f"{self.options.url} answered {response.status}: {said}"
            raise self._too_slow(message) if response.status in _PROXY_GAVE_UP else _failure(response, message)
        return response, decode(content, "the response"), time.perf_counter() - started

    def _too_slow(self, message: str) -> Exception:
        """The service has the request and may still be acting on it, so only a GET is safe to send again."""
        return Transient(message) if self.options.method == "GET" else CallFailed(message)


def _as_data(body: Any) -> Any:
    """A body written as JSON text is filled in as data, or a quote in a case would break out of its string."""
    try:
        return json.loads(body) if isinstance(body, str) else body
    except ValueError:
        return body


async def _read(response: "aiohttp.ClientResponse") -> bytearray:
    content = bytearray()
    async for chunk in response.content.iter_any():
        content += chunk
        if len(content) > LARGEST_RESPONSE:
            raise AppError(f"the response is larger than {LARGEST_RESPONSE >> 20} MB")
    return content


def _failure(response: "aiohttp.ClientResponse", message: str) -> Exception:
    if response.status == 401:
        return FatalError(message)
    if response.status in (408, 429) or response.status >= 500:
        return Transient(message, retry_after(response.headers))
    return AppError(message)


@dataclass(frozen=True, kw_only=True)
class HttpOptions(AppOptions):
    url: str = ""
    method: str = "POST"
    headers: dict[str, str] = field(default_factory=dict)
    body: Any = UNSET  # `body: null` sends none
    output: str | None = None
    usage: str | None = None
    cost_usd: float | str | None = None  # a JSON path, or what each trial costs
    messages: str | None = None

    why_not_reusable = "evalrunner cannot tell whether a service has changed"
    needed = ("url", "http://...")
    template_keys = ("url", "headers", "body")
    run_values = frozenset({"model", "effort", "messages", "message", "session", "attachments"})

    def open(self, variant: Variant, context: RunContext) -> HttpApp:
        return HttpApp(self, variant, context)

    @property
    def paths(self) -> dict[str, str]:
        """The JSON path of each field of a reply that the service reports."""
        given = {"usage": self.usage, "cost_usd": self.cost_usd, "messages": self.messages}
        return {name: path for name, path in given.items() if isinstance(path, str)}

    @property
    def has_default_body(self) -> bool:
        return self.method != "GET" and self.body is UNSET

    @property
    def sent_body(self) -> Any:
        if self.has_default_body:
            return {"input": "{{ input }}"}
        return None if self.body is UNSET else _as_data(self.body)

    @property
    def shown_texts(self) -> list[str]:
        return list(strings_in([self.url, self.body]))

    def check_options(self, cursor: ConfigCursor) -> None:
        for key in self.template_keys:
            check_variables(getattr(self, key), cursor.at(key))
        super().check_options(cursor)
        if self.url and not re.match(r"(?i)https?://|\$\{", self.url):
            cursor.at("url").report("the url does not start with http:// or https://", "write the whole address")
        check_json_path(self.output or "$", cursor.at("output"), "$.choices[0].text")
        for name, path in self.paths.items():
            check_json_path(path, cursor.at(name), f"$.{name}")

    def refuses(self, setting: str, *, in_template: bool) -> tuple[str, str] | None:
        if in_template:
            return None
        return f"the http app never sends the {setting}", f"use {{{{ {setting} }}}} in its url, headers or body"

    def needs_input(self, templates: Sequence[Template]) -> bool:
        return self.has_default_body or super().needs_input(templates)

    def takes_messages(self, templates: Sequence[Template]) -> bool:
        if isinstance(self.body, dict) and only_name(as_text(self.body.get("messages"))) == "input":
            return True
        return any(template.uses_conversation for template in templates) and "input" not in names_in(templates)

    def check_cases(
        self, cases: Sequence[Case], templates: Sequence[Template], settings: Settings, cursor: ConfigCursor
    ) -> None:
        if not self.has_valid(templates):
            return
        sends_input = self.has_default_body or any(template.uses_conversation for template in templates)
        if not check_placeholders(templates, cases, settings, sends_input=sends_input) and not sends_input:
            check_cases_differ(templates, cases, settings, cursor.at("url" if self.body is UNSET else "body"))
        # A filter, as in `{{ input | string }}`, shows that the author wants text.
        with_input = [template for template in templates if "input" in template.names and is_plain(template.text)]
        if sends_input or with_input:
            stays_data = all(template.key == "body" and only_name(template.text) for template in with_input)
            sent_as_text = (case for case in cases if isinstance(case.input, str) or not stays_data)
            refuse_as_text((case for case in sent_as_text if holds_conversation(case.input)), "input", cursor)

    def columns_given(self, settings: Settings) -> Columns:
        request = as_text([self.url, self.headers, self.body or None])
        in_request = {name for name in settings.answer_columns if name in request}
        return any_column(settings, columns_named((), settings) | in_request)

    @property
    def variables_read(self) -> Sequence[str]:
        return variable_names(as_text([self.url, self.body or None]))

    def how_to_report(self, aspect: Aspect, cases: Sequence[Case]) -> str | None:
        """A service may pass on the tool calls that its model made."""
        if aspect == "cost" and self.cost_usd is None and not self.usage:
            return "set `cost_usd` or `usage` to its JSON path in the response, or `cost_usd` to what a trial costs"
        return "wrap the service in a python app that returns a Reply with `state`" if aspect == "end state" else None
