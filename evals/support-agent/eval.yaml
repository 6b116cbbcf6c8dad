# yaml-language-server: $schema=../../schemas/eval.schema.json
name: support-agent
description: An unchanged pydantic-ai agent with MCP tools. The shop and the cases are model-written.
cases:
  - file: cases.yaml
    source: synthetic
app:
  type: python
  function: agent.py:handle
  swap: claude-sonnet-5-6  # `models` replaces this one. The policy expert keeps its own.
models: [claude-sonnet-5-6, claude-haiku-5-5]
graders:
  - type: tool_calls
    ordered: true
limits: {budget_usd: 2}
