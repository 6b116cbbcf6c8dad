"""Traces one small support agent with each instrumentation library, against the fake API. See README.md."""

import base64
import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import openai
from google.protobuf.json_format import MessageToDict
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tests.fake_api import FakeApi, http_error, tool_call, truncated

HERE = Path(__file__).parent
MODEL, SYSTEM = "gpt-5-mini", "You answer for a bike shop."
EARLIER = [{"role": "user", "content": "Do you sell helmets?"}, {"role": "assistant", "content": "Yes, from $30."}]
SCRIPT = {
    "When do you open?": "At nine.",
    "Where is order 17? I am ana@example.com": tool_call("find_order", number=17),
    "shipped": "Order 17 has shipped.",
    "And in red?": "Red ones too.",
    "Is the shop on fire?": http_error(400, "The request was refused."),
    "List every bike.": truncated("We have the"),
}
QUESTIONS = [question for question in SCRIPT if question != "shipped"]
PARAMETERS = {"type": "object", "properties": {"number": {"type": "integer"}}}
TOOLS = [{"type": "function", "function": {"name": "find_order", "parameters": PARAMETERS}}]
LATEST = {"OTEL_SEMCONV_STABILITY_OPT_IN": "gen_ai_latest_experimental"}
SAMPLES = {  # each with its environment
    "genai": LATEST | {"OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "span_only"},
    "genai-no-content": LATEST,
    "openinference": {},
    "openinference-no-content": {"OPENINFERENCE_HIDE_INPUTS": "true", "OPENINFERENCE_HIDE_OUTPUTS": "true"},
    "openllmetry": {},
    "openllmetry-0.40": {},
    "pydantic-ai": {},
    "pydantic-ai-no-content": {},
    "langfuse": {},
    "langsmith": {},
}


def find_order(number: int) -> str:
    return "shipped"


def answer(question, client):
    earlier = EARLIER if question == "And in red?" else []
    messages = [{"role": "system", "content": SYSTEM}, *earlier, {"role": "user", "content": question}]
    while True:
        reply = client.chat.completions.create(model=MODEL, messages=messages, tools=TOOLS).choices[0].message
        if not reply.tool_calls:
            return reply.content
        messages = [*messages, reply.model_dump(exclude_none=True)]
        for call in reply.tool_calls:
            found = find_order(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": found})


def with_openai(name):
    if name.startswith("genai"):
        from opentelemetry.instrumentation.openai_v2 import OpenAIInstrumentor
    elif name.startswith("openinference"):
        from openinference.instrumentation.openai import OpenAIInstrumentor
    else:
        from opentelemetry.instrumentation.openai import OpenAIInstrumentor
    OpenAIInstrumentor().instrument()
    client, tracer = openai.OpenAI(), trace.get_tracer("shop")
    with tracer.start_as_current_span("GET /health"):
        pass
    for question in QUESTIONS:
        with suppress(openai.APIError), tracer.start_as_current_span("POST /chat", attributes={"session.id": "s1"}):
            answer(question, client)


def with_pydantic_ai(name):
    from pydantic_ai import Agent, InstrumentationSettings, ModelHTTPError, ModelRequest, ModelResponse, TextPart

    Agent.instrument_all(InstrumentationSettings(include_content=name == "pydantic-ai"))
    agent = Agent(f"openai-chat:{MODEL}", instructions=SYSTEM, tools=[find_order])
    earlier = [ModelRequest.user_text_prompt(EARLIER[0]["content"]), ModelResponse([TextPart(EARLIER[1]["content"])])]
    for question in QUESTIONS:
        with suppress(ModelHTTPError):
            agent.run_sync(question, message_history=earlier if question == "And in red?" else None)


def langfuse_rows():
    """What the SDK sends for each model call, under the names that an export of observations gives it."""
    from langfuse import Langfuse
    from langfuse.openai import OpenAI

    exporter = InMemorySpanExporter()
    langfuse = Langfuse(
        public_key="pk", secret_key="sk", base_url=os.environ["OPENAI_BASE_URL"], span_exporter=exporter
    )
    for question in QUESTIONS:
        with suppress(openai.APIError):
            answer(question, OpenAI())
    langfuse.flush()
    for span in exporter.get_finished_spans():
        fields = {key: span.attributes.get(f"langfuse.observation.{key}") for key in ("input", "output", "level")}
        yield {"id": f"{span.context.span_id:016x}", "type": "GENERATION", **fields}


def langsmith_rows():
    """The runs as the SDK builds them. In local mode it sends nothing."""
    from langsmith import Client, trace, traceable, tracing_context
    from langsmith.wrappers import wrap_openai

    client = wrap_openai(openai.OpenAI())
    chat = traceable(name="chat")(lambda question: answer(question, client))
    offline = Client(api_url=os.environ["OPENAI_BASE_URL"], api_key="unused", auto_batch_tracing=False, info={})
    with tracing_context(enabled="local", client=offline), trace("all") as top:
        for question in QUESTIONS:
            with suppress(openai.APIError):
                chat(question)
    for run in (run for outer in top.child_runs for run in (outer, *outer.child_runs)):
        fields = {"id": run.id, "name": run.name, "run_type": run.run_type, "inputs": run.inputs}
        yield fields | {"outputs": run.outputs, "error": run.error and run.error.partition("\n")[0]}


def otlp(spans):
    """OTLP's JSON is protobuf's, but with ids in hex and enums as numbers."""
    batch = MessageToDict(encode_spans(spans), use_integers_for_enums=True)
    for span in (span for part in batch["resourceSpans"] for scope in part["scopeSpans"] for span in scope["spans"]):
        for key in span.keys() & {"traceId", "spanId", "parentSpanId"}:
            span[key] = base64.b64decode(span[key]).hex()
        for event in span.get("events", ()):  # a stack trace has this machine's paths
            event["attributes"] = [item for item in event["attributes"] if item["key"] != "exception.stacktrace"]
    return batch


def rows_of(name):
    if name in ("langfuse", "langsmith"):
        return list(langfuse_rows() if name == "langfuse" else langsmith_rows())
    exporter, provider = InMemorySpanExporter(), TracerProvider(resource=Resource({"service.name": "shop"}))
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    (with_pydantic_ai if name.startswith("pydantic-ai") else with_openai)(name)
    spans = exporter.get_finished_spans()
    return [otlp(spans[n : n + 4]) for n in range(0, len(spans), 4)]  # a batch a line, as the collector writes them


if __name__ == "__main__":
    if len(names := sys.argv[1:] or [name for name in SAMPLES if name != "openllmetry-0.40"]) > 1:
        for name in names:  # instrumentation patches the SDK, so each needs a process of its own
            subprocess.run([sys.executable, __file__, name], check=True)
    else:
        with FakeApi() as api:
            api.script(SCRIPT)
            os.environ.update(api.environment | SAMPLES[names[0]])
            lines = [json.dumps(row, separators=(",", ":"), default=str) + "\n" for row in rows_of(names[0])]
        (HERE / f"{names[0]}.jsonl").write_text("".join(lines), encoding="utf-8")
