"""A python app that returns real objects of each library. README.md says how samples.json is made from it."""

import json

from anthropic import types as anthropic
from google.genai import types as gemini
from inspect_ai import model as inspect
from inspect_ai.tool import ToolCall
from langchain_core import load, messages
from openai.types import chat, responses
from pydantic_ai import Agent
from pydantic_ai import messages as pydantic_ai
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.usage import RequestUsage

ASKED, ARGUMENTS, THOUGHT, MODEL = "Close my account", {"user": 7}, "Hmm.", "claude-haiku-4-5"
USER = {"role": "user", "content": ASKED}
FUNCTION = {"name": "wipe", "arguments": json.dumps(ARGUMENTS)}


def everything(_):
    return {"conversations": conversations(), "cut_off": cut_off()}


def anthropic_message(*content, stop_reason="end_turn"):
    usage = {"input_tokens": 4, "cache_read_input_tokens": 6, "output_tokens": 5}
    fields = {"id": "m", "type": "message", "role": "assistant", "model": MODEL, "usage": usage}
    return anthropic.Message(content=content, stop_reason=stop_reason, **fields)


def response(*output, **fields):
    usage = {
        "input_tokens": 10,
        "input_tokens_details": {"cached_tokens": 6, "cache_write_tokens": 0},
        "output_tokens": 5,
        "output_tokens_details": {"reasoning_tokens": 2},
        "total_tokens": 15,
    }
    fixed = {"id": "r", "object": "response", "created_at": 0, "parallel_tool_calls": True, "tool_choice": "auto"}
    return responses.Response(output=output, model=MODEL, tools=[], usage=usage, **fixed, **fields)


def said(text):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": content}


def agent_run(**last):
    def model(history, _):
        if len(history) == 1:
            call = pydantic_ai.ToolCallPart("wipe", json.dumps(ARGUMENTS), "c1")
            usage = RequestUsage(input_tokens=3, output_tokens=2)
            return pydantic_ai.ModelResponse([pydantic_ai.ThinkingPart(THOUGHT), call], usage=usage)
        usage = RequestUsage(input_tokens=7, cache_read_tokens=6, output_tokens=3)
        return pydantic_ai.ModelResponse([pydantic_ai.TextPart("Done.")], usage=usage, **last)

    def wipe(user: int):
        return "ok"

    return Agent(FunctionModel(model, model_name=MODEL), tools=[wipe], system_prompt="Be brief.").run_sync(ASKED)


def conversations():
    """In each, the app calls wipe(user=7), gets "ok" and says "Done."."""
    thinking = {"type": "thinking", "thinking": THOUGHT, "signature": "s"}
    use = {"type": "tool_use", "id": "c1", "name": "wipe", "input": ARGUMENTS}
    call = {"type": "tool_call", "id": "c1", "name": "wipe", "args": ARGUMENTS}
    calls = [{"id": "c1", "type": "function", "function": FUNCTION}]
    reasoning = {"type": "reasoning", "id": "t", "summary": [{"type": "summary_text", "text": THOUGHT}]}
    done = chat.ChatCompletionMessage(role="assistant", content="Done.")

    def langchain(message):
        result = messages.ToolMessage("ok", tool_call_id="c1")
        return [messages.HumanMessage(ASKED), message, result, messages.AIMessage("Done.")]

    chain = langchain(messages.AIMessage("", tool_calls=[call], additional_kwargs={"tool_calls": calls}))
    part = gemini.Part(function_call={"name": "wipe", "args": ARGUMENTS}, thought_signature=b"\xff\x00")
    contents = [
        gemini.UserContent(ASKED),
        gemini.ModelContent([gemini.Part(text=THOUGHT, thought=True), part]),
        gemini.UserContent(gemini.Part.from_function_response(name="wipe", response={"result": "ok"})),
        gemini.ModelContent("Done."),
    ]
    mcp = {"type": "mcp_call", "id": "c1", "server_label": "accounts", "output": "ok", **FUNCTION}
    listing = {"type": "mcp_list_tools", "id": "l", "server_label": "accounts", "tools": []}
    served = inspect.ContentToolUse(tool_type="mcp_call", id="c1", result="ok", **FUNCTION)
    return {
        "anthropic": [
            USER,
            anthropic_message(thinking, use, stop_reason="tool_use"),
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "ok"}]},
            anthropic_message({"type": "text", "text": "Done."}),
        ],
        "openai": [
            USER,
            chat.ChatCompletionMessage(role="assistant", tool_calls=calls),
            {"role": "tool", "tool_call_id": "c1", "content": "ok"},
            done,
        ],
        "openai-function-call": [
            USER,
            chat.ChatCompletionMessage(role="assistant", function_call=FUNCTION),
            {"role": "function", "name": "wipe", "content": "ok"},
            done,
        ],
        "responses": [
            USER,
            *response(reasoning, {"type": "function_call", "call_id": "c1", **FUNCTION}).output,
            {"type": "function_call_output", "call_id": "c1", "output": "ok"},
            *response(said("Done.")).output,
        ],
        "responses-mcp": [USER, *response(listing, mcp, said("Done.")).output],
        "bedrock": bedrock(),
        "gemini": contents,
        "gemini-rest": [content.model_dump(mode="json", by_alias=True, exclude_none=True) for content in contents],
        "inspect": [
            inspect.ChatMessageUser(content=ASKED),
            inspect.ChatMessageAssistant(
                content=[inspect.ContentReasoning(reasoning=THOUGHT)], tool_calls=[ToolCall("c1", "wipe", ARGUMENTS)]
            ),
            inspect.ChatMessageTool(content="ok", tool_call_id="c1", function="wipe"),
            inspect.ChatMessageAssistant(content="Done."),
        ],
        "inspect-mcp": [USER, inspect.ChatMessageAssistant(content=[served, inspect.ContentText(text="Done.")])],
        "langchain": chain,
        "langchain-anthropic": langchain(messages.AIMessage([thinking, use], tool_calls=[call])),
        "langchain-blocks": langchain(
            messages.AIMessage(content_blocks=[{"type": "reasoning", "reasoning": THOUGHT}, call])
        ),
        "langchain-dumpd": load.dumpd(chain),
        "langchain-to-dict": messages.messages_to_dict(chain),
        "pydantic-ai": agent_run().all_messages(),
        "pydantic-ai-json": json.loads(agent_run().all_messages_json()),
    }


def bedrock():
    """boto3 gives plain dicts, so they are checked against its model of the API."""
    import botocore.session
    import botocore.validate

    use = {"toolUse": {"toolUseId": "c1", "name": "wipe", "input": ARGUMENTS}}
    thoughts = [{"reasoningText": {"text": THOUGHT}}, {"redactedContent": b"\xff"}]
    turns = [
        {"role": "user", "content": [{"text": ASKED}, {"cachePoint": {"type": "default"}}]},
        {"role": "assistant", "content": [*({"reasoningContent": thought} for thought in thoughts), use]},
        {"role": "user", "content": [{"toolResult": {"toolUseId": "c1", "content": [{"text": "ok"}]}}]},
        {"role": "assistant", "content": [{"text": "Done."}]},
    ]
    shape = botocore.session.get_session().get_service_model("bedrock-runtime").shape_for("Messages")
    botocore.validate.validate_parameters(turns, shape)
    return turns


def cut_off():
    """Each says "Done." and hits the limit, after 4 new and 6 cached tokens in, and 5 out."""
    usage = {"prompt_tokens": 10, "prompt_tokens_details": {"cached_tokens": 6}, "completion_tokens": 5}
    choice = {"index": 0, "finish_reason": "length", "message": {"role": "assistant", "content": "Done."}}
    counts = {"input_tokens": 10, "input_token_details": {"cache_read": 6}, "output_tokens": 5, "total_tokens": 15}
    message = messages.AIMessage(
        "Done.", usage_metadata=counts, response_metadata={"finish_reason": "length", "model_name": MODEL}
    )
    generated = gemini.GenerateContentResponse(
        candidates=[{"content": gemini.ModelContent("Done."), "finish_reason": "MAX_TOKENS"}],
        model_version=MODEL,
        usage_metadata={
            "prompt_token_count": 10,
            "cached_content_token_count": 6,
            "candidates_token_count": 3,
            "thoughts_token_count": 2,
        },
    )
    output = inspect.ModelOutput.from_content(MODEL, "Done.", stop_reason="max_tokens")
    output.usage = inspect.ModelUsage(input_tokens=4, input_tokens_cache_read=6, output_tokens=5, total_tokens=15)
    return {
        "anthropic": anthropic_message({"type": "text", "text": "Done."}, stop_reason="max_tokens"),
        "openai": chat.ChatCompletion(
            id="c",
            object="chat.completion",
            created=0,
            model=MODEL,
            choices=[choice],
            usage=usage | {"total_tokens": 15},
        ),
        "responses": response(said("Done."), status="incomplete", incomplete_details={"reason": "max_output_tokens"}),
        "bedrock": {
            "output": {"message": bedrock()[-1]},
            "stopReason": "max_tokens",
            "usage": {"inputTokens": 4, "cacheReadInputTokens": 6, "outputTokens": 5, "totalTokens": 15},
        },
        "gemini": generated,
        "gemini-rest": generated.model_dump(mode="json", by_alias=True, exclude_none=True),
        "inspect": output,
        "langchain": message,
        "langchain-dumpd": load.dumpd(message),
        "langgraph": {"messages": [messages.HumanMessage(ASKED), message]},
        "pydantic-ai": agent_run(finish_reason="length"),
    }
