// Prints what versions 4 and 6 of the Vercel AI SDK make of one agent run. See README.md.
import * as v6 from "ai";
import * as v4 from "ai4";
import { z } from "zod";

const asked = { role: "user", content: "Close my account" };
const call = { type: "tool-call", toolCallId: "c1", toolName: "wipe" };
const schema = z.object({ user: z.number() });
const execute = async () => "ok";

function model(specificationVersion, steps) {
  const doStream = async () => ({ stream: v6.simulateReadableStream({ chunks: steps.shift() }), rawCall: {} });
  return { specificationVersion, provider: "test", modelId: "m", supportedUrls: {}, doStream };
}

function current() {
  const usage = { inputTokens: { total: 5 }, outputTokens: { total: 2 } };
  const finish = (unified) => ({ type: "finish", finishReason: { unified }, usage });
  const part = (kind, deltas) => [
    { type: `${kind}-start`, id: "1" },
    ...deltas.map((delta) => ({ type: `${kind}-delta`, id: "1", delta })),
    { type: `${kind}-end`, id: "1" },
  ];
  const steps = [
    [...part("reasoning", ["Hmm."]), { ...call, input: '{"user":7}' }, finish("tool-calls")],
    [...part("text", ["Do", "ne."]), finish("stop")],
  ];
  const tools = { wipe: { inputSchema: schema, execute } };
  return v6.streamText({ model: model("v3", steps), messages: [asked], tools, stopWhen: v6.stepCountIs(2) });
}

function old() {
  const finish = (finishReason) => ({ type: "finish", finishReason, usage: { promptTokens: 5, completionTokens: 2 } });
  const steps = [
    [{ type: "reasoning", textDelta: "Hmm." }, { ...call, toolCallType: "function", args: '{"user":7}' }, finish("tool-calls")],
    [...["Do", "ne."].map((textDelta) => ({ type: "text-delta", textDelta })), finish("stop")],
  ];
  return v4.streamText({ model: model("v1", steps), messages: [asked], tools: { wipe: { parameters: schema, execute } }, maxSteps: 2 });
}

const sent = async (response) => ({ headers: Object.fromEntries(response.headers), body: await response.text() });
const [run6, run4] = [current(), old()];
const streams = {
  "vercel-6": await sent(run6.toUIMessageStreamResponse()),
  "vercel-4": await sent(run4.toDataStreamResponse({ sendReasoning: true })),
};
let shown;
for await (shown of v6.readUIMessageStream({ stream: current().toUIMessageStream() }));
const responseMessages = (await run4.response).messages;
const shown4 = v4.appendResponseMessages({ messages: [asked], responseMessages });
const conversations = {
  "vercel-6": [asked, ...(await run6.response).messages],
  "vercel-6-ui": [{ id: "u", role: "user", parts: [{ type: "text", text: asked.content }] }, shown],
  "vercel-4": [asked, ...responseMessages],
  "vercel-4-ui": shown4,
  "vercel-4-ui-without-parts": shown4.map(({ parts, ...message }) => message),
};
console.log(JSON.stringify({ conversations, streams }));
