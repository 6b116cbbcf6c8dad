# yaml-language-server: $schema=../../schemas/hillclimb.schema.json
# The cheapest model and effort that hold the score, with the prompt climbed on the way. Needs ANTHROPIC_API_KEY.
# If the verdict is to merge, it rewrites claude.yaml, and prompt.md if a patch was kept.
eval: claude.yaml
root: .
start: {model: claude-opus-5-6, effort: high}
targets:
  - models: [claude-opus-5-6, claude-sonnet-5-6, claude-haiku-5-5]
  - efforts: [low, medium, high]
  - file: prompt.md
objective: {minimize: cost, tolerance: 0.05}
guardrails: {size: 4}
proposer:
  type: claude
  model: claude-opus-5-6
rounds: 12
budget_usd: 15
