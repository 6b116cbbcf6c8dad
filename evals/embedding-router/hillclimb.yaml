# yaml-language-server: $schema=../../schemas/hillclimb.schema.json
# Needs ANTHROPIC_API_KEY. If the verdict is to merge, it rewrites intents.txt.
eval: eval.yaml
root: .
targets:
  - file: intents.txt
proposer:
  type: claude
  model: claude-opus-5-6
budget_usd: 5  # only the proposer costs money
