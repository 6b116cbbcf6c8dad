import { text } from "node:stream/consumers";
import { anthropic } from "@ai-sdk/anthropic";
import { openai } from "@ai-sdk/openai";
import { stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const [protocol, model] = process.argv.slice(2);
const inputSchema = z.object({ order: z.string() });

const result = streamText({
  model: { messages: anthropic, chat: openai.chat, responses: openai.responses }[protocol](model),
  system: "You help customers. Use the tools.",
  prompt: await text(process.stdin),
  tools: {
    find_order: tool({ description: "Look up an order.", inputSchema, execute: ({ order }) => `${order} was delivered` }),
    refund: tool({ description: "Refund an order.", inputSchema, execute: ({ order }) => `${order} is refunded` }),
  },
  stopWhen: stepCountIs(5),
});
console.log(await result.text);
