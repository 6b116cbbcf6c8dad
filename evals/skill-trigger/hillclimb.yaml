# yaml-language-server: $schema=../../schemas/hillclimb.schema.json
# If the verdict is to merge, it rewrites SKILL.md.
eval: eval.yaml
root: .
targets:
  - file: SKILL.md
objective: {maximize: score, min_gain: 0.1}
proposer:
  type: claude
  model: claude-opus-5-6
rounds: 5
budget_usd: 10
max_trials: 600
