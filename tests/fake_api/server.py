"""The server: routes, keys, pacing and faults."""

import asyncio
import socket
import threading
from contextlib import asynccontextmanager, contextmanager, nullcontext
from dataclasses import asdict, dataclass

from aiohttp import web

from tests.fake_api import chat, messages, responses, rules
from tests.fake_api.answers import Failure, as_answer, last_user_text
from tests.fake_api.batches import BatchRoutes
from tests.fake_api.limits import Bucket, admit

KEY = "sk-ant-fake-0123456789abcdef"
OPENAI_KEY = "sk-fake-openai-0123456789abcdef"
SSE = "text/event-stream"
FIRST_EVENTS = 4  # with the first piece of content; in chat completions that takes two


@dataclass
class Stats:
    requests: int = 0
    served: int = 0
    rate_limited: int = 0
    rejected: int = 0  # with 400
    in_flight: int = 0
    peak_concurrency: int = 0


class FakeApi:
    """Runs in a thread of its own. Every argument is also an attribute that may be changed before the first call.

    latency_s: before each reply.  rps, tokens_per_s: limits for each model, with a burst of one second's worth.
    states_limits: whether headers tell them.  slots: calls served at once, while the rest queue.
    batch_s: how long a batch takes.  batch_faults: for each next creation, a Failure, or "drop" to lose its reply.
    unknown_fields: what chat completions refuse, as an older server would.  streams: False ignores `stream`.
    context_tokens: what a prompt and its limit must fit in together, as in vLLM.
    """

    def __init__(self, reply="ok", *, latency_s=0, rps=None, tokens_per_s=None, states_limits=True, slots=None):
        self.reply, self.latency_s, self.slots = reply, latency_s, slots
        self.rps, self.tokens_per_s, self.states_limits = rps, tokens_per_s, states_limits
        self.batch_s, self.batch_faults, self.unknown_fields, self.streams = 0, [], set(), True
        self.requests, self.headers, self.batches = [], [], []
        self.stats, self.cache = Stats(), messages.PromptCache()
        self._script, self._buckets, self._thought_before, self._bugs = {}, {}, set(), []
        self._slots, self.stored = None, responses.Stored()
        self.billed, self.context_tokens = [], None
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.keyless_url = f"{self.url}/keyless"

    @property
    def environment(self):
        return {
            "ANTHROPIC_API_KEY": KEY,
            "ANTHROPIC_BASE_URL": self.url,
            "OPENAI_API_KEY": OPENAI_KEY,
            "OPENAI_BASE_URL": f"{self.url}/v1",
        }

    def script(self, answers):
        """Sets the answers for requests whose last user message holds a text. The longest text that fits wins."""
        for text, answer in answers.items():
            are_blocks = isinstance(answer, list) and all(isinstance(item, dict) and "type" in item for item in answer)
            self._script[text] = list(answer) if isinstance(answer, list) and not are_blocks else [answer]

    def __enter__(self):
        self._loop, self._stop = asyncio.new_event_loop(), asyncio.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()
        if self._bugs:  # a reply function failed, which the client would take for a passing 500
            raise self._bugs[0]

    def _run(self):
        async def serve():
            async with self.serving():
                await self._stop.wait()

        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(serve())

    @asynccontextmanager
    async def serving(self):
        app = web.Application(middlewares=[self._guard], client_max_size=256 * 2**20)
        for prefix in "", "/keyless":
            app.router.add_post(f"{prefix}/v1/messages", self.messages)
            app.router.add_post(f"{prefix}/v1/chat/completions", self._chat)
            app.router.add_post(f"{prefix}/v1/responses", self._responses)
            app.router.add_post(f"{prefix}/v1/embeddings", self._embeddings)
            BatchRoutes(self).add_to(app.router, prefix)
        app.router.add_post("/openai/deployments/{name}/chat/completions", self._azure)
        app.router.add_post("/model/{model}/invoke-with-response-stream", self._bedrock)
        vertex = "/v1/projects/{project}/locations/{region}/publishers/anthropic/models/{model}:streamRawPredict"
        app.router.add_post(vertex, self._vertex)
        app.router.add_get("/stats", self._stats)
        runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.01)
        await runner.setup()
        try:
            await web.SockSite(runner, self._listener, backlog=4096).start()
            yield
        finally:
            await runner.cleanup()

    @web.middleware
    async def _guard(self, request, handler):
        is_chat = request.path.endswith(("/chat/completions", "/responses", "/embeddings"))
        try:
            if not request.path.startswith(("/keyless/", "/stats", "/openai/deployments/")):
                self._check_key(request.headers, OPENAI_KEY if is_chat else KEY)
            return await handler(request)
        except Failure as failure:
            self.stats.rate_limited += failure.status == 429
            self.stats.rejected += failure.status == 400
            return web.json_response(failure.body(is_chat), status=failure.status, headers=failure.headers)
        except (web.HTTPException, ConnectionError):
            raise
        except Exception as bug:
            self._bugs.append(bug)
            return web.json_response(Failure(400, f"the fake failed: {bug!r}").body(is_chat), status=400)

    def _check_key(self, headers, key):
        given = headers.get("x-api-key") or headers.get("authorization", "").removeprefix("Bearer ")
        if given != key and not given.startswith(f"AWS4-HMAC-SHA256 Credential={key}/"):
            raise Failure(401, f"invalid API key: {given}")  # some servers do repeat it

    async def _stats(self, _):
        return web.json_response(asdict(self.stats))

    async def messages(self, request):
        rules.require("anthropic-version" in request.headers, "anthropic-version: header is required")
        return await self._serve(request, await request.json(), messages.as_sse)

    async def _bedrock(self, request):
        if any(name in request.match_info["model"] for name in ("-4-5", "-4-6")):
            version = (await request.json()).get("anthropic_version")
            rules.require(version == "bedrock-2023-05-31", f"Invalid API version: {version}")
        body = await self._cloud_body(request)
        rules.require("stream" not in body, "stream: Extra inputs are not permitted")
        return await self._serve(request, body | {"stream": True}, messages.as_bedrock_frame)

    async def _vertex(self, request):
        body = await self._cloud_body(request)
        policy = "Organization Policy constraint constraints/vertexai.allowedPartnerModelFeatures violated"
        rules.require("format" not in body.get("output_config", {}), f"{policy}: disallowed feature structured_outputs")
        return await self._serve(request, body, messages.as_sse)

    async def _cloud_body(self, request):
        body = await request.json()
        rules.require(body.pop("anthropic_version", None), "anthropic_version: Field required")
        rules.require("model" not in body, "model: Extra inputs are not permitted")
        return body | {"model": request.match_info["model"]}

    async def _chat(self, request):
        return await self._serve(request, await request.json(), chat.as_sse)

    async def _azure(self, request):
        if request.query.get("api-version") != "2024-10-21":
            raise Failure(404, "Resource not found")
        if request.headers.get("api-key") != OPENAI_KEY:
            raise Failure(401, "Access denied due to invalid subscription key or wrong API endpoint.")
        return await self._chat(request)

    async def _responses(self, request):
        return await self._serve(request, await request.json(), responses.as_sse)

    async def _embeddings(self, request):
        self.requests.append(body := await request.json())
        self.headers.append(request.headers)
        with self.counting():
            reply = responses.embeddings_of(body)
            usage = {"input_tokens": reply["usage"]["prompt_tokens"], "output_tokens": 0}
            headers = self.admit(body["model"], usage, is_chat=True)
            await asyncio.sleep(self.latency_s)
            self.stats.served += 1
            self.billed.append((body["model"], usage))
            return web.json_response(reply, headers=headers)

    def read_prompt(self, body, is_chat=False):
        try:
            if is_chat:
                chat.check_request(body, self.unknown_fields)
                return chat.prompt_usage(body), set()
            rules.check_request(body, self._thought_before)
        except (KeyError, TypeError, AttributeError) as error:
            raise Failure(400, f"malformed request: {error!r}") from error
        return self.cache.look_up(body)

    def answer(self, body, usage):
        text = last_user_text(body)
        turns = self._script.get(max((key for key in self._script if key in text), key=len, default=None))
        answer = as_answer((turns.pop(0) if len(turns) > 1 else turns[0]) if turns else self.reply, body)
        message = messages.message_of(answer, body, usage)
        if any(block["type"] == "thinking" for block in message["content"]):
            self._thought_before |= {block["id"] for block in message["content"] if block["type"] == "tool_use"}
        return answer, message

    def admit(self, model, usage, is_chat=False):
        tokens = usage["input_tokens"] + usage.get("cache_creation_input_tokens", 0)
        limits = ("requests", self.rps, 1), ("input-tokens", self.tokens_per_s, tokens)
        costs = {self._buckets.setdefault((model, name), Bucket(name, rate)): n for name, rate, n in limits if rate}
        return admit(costs, is_chat, self.states_limits)

    @contextmanager
    def counting(self):
        self.stats.requests += 1
        self.stats.in_flight += 1
        self.stats.peak_concurrency = max(self.stats.peak_concurrency, self.stats.in_flight)
        try:
            yield
        finally:
            self.stats.in_flight -= 1

    async def _serve(self, request, body, frame):
        is_chat = frame in (chat.as_sse, responses.as_sse)
        self.requests.append(body)
        self.headers.append(request.headers)
        self._slots = self._slots or (asyncio.Semaphore(self.slots) if self.slots else nullcontext())
        with self.counting():
            if frame is responses.as_sse:
                body = responses.as_chat(body, self.stored)
                usage, entries = chat.prompt_usage(body), set()
            else:
                usage, entries = self.read_prompt(body, is_chat)
            if most := self.context_tokens:
                wanted = usage["input_tokens"] + (body.get("max_tokens") or body.get("max_completion_tokens") or 0)
                rules.require(wanted <= most, f"This model's maximum context length is {most} tokens.")
            headers = self.admit(body["model"], usage, is_chat)
            async with self._slots:
                answer, message = self.answer(body, usage)
                await asyncio.sleep(self.latency_s + answer.delay_s)
                self.cache.entries |= entries
                self.stats.served += not answer.fault
                if answer.fault == "drop":
                    request.transport.abort()
                elif message["usage"]:
                    self.billed.append((body["model"], message["usage"]))
                whole, events = self._in_protocol(message, body, frame)
                if answer.fault == "drop" or not (body.get("stream") and self.streams):
                    return web.json_response(whole, headers=headers)
                return await _stream(request, answer, list(events), frame, headers)

    def _in_protocol(self, message, body, frame):
        """The reply as one object, and as events."""
        if frame is responses.as_sse:
            self.stored.keep(body, response := responses.response_of(message, body))
            return response, responses.events_of(response)
        if frame is chat.as_sse:
            return chat.completion_of(message), chat.chunks_of(message, body)
        return message, messages.events_of(message)


async def _stream(request, answer, events, frame, headers):
    is_chat = frame in (chat.as_sse, responses.as_sse)
    kind = "application/vnd.amazon.eventstream" if frame is messages.as_bedrock_frame else SSE
    headers = headers | {"content-type": kind}
    if not answer.fault and not answer.writing_s and not answer.pause_s:
        return web.Response(body=b"".join(map(frame, events)), headers=headers)
    usual = min(2 if is_chat else FIRST_EVENTS, len(events) - 2)
    first = {"empty": 0, "late reset": len(events)}.get(answer.fault, usual)
    response = web.StreamResponse(headers=headers)
    await response.prepare(request)
    await response.write(b"".join(map(frame, events[:first])))
    await asyncio.sleep(answer.writing_s or 0.01)
    if isinstance(answer.fault, Failure):
        await response.write(frame(answer.fault.body(is_chat)))
    elif answer.fault in ("reset", "late reset"):
        request.transport.abort()
    elif answer.pause_s:
        for event in events[first:]:
            await asyncio.sleep(answer.pause_s)
            await response.write(frame(event))
    elif not answer.fault:
        await response.write(b"".join(map(frame, events[first:])))
    return response
