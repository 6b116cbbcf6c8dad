# yaml-language-server: $schema=../../schemas/hillclimb.schema.json
# The same router, with Claude writing the descriptions. Needs ANTHROPIC_API_KEY.
eval: eval.yaml
root: .
targets:
  - file: intents.txt
objective: {maximize: score, min_gain: 0.05}
proposer:
  type: claude
  model: claude-opus-5-6
  references: [router.py]   # so that it knows how the descriptions are matched
rounds: 8
budget_usd: 3       # here only the proposer costs money
max_trials: 3000    # the router reports no cost, so its trials are limited by number
