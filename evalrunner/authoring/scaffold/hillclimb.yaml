# yaml-language-server: $schema=.schemas/hillclimb.schema.json
# A model patches the targets, and held-out cases decide what is kept. It needs ANTHROPIC_API_KEY,
# and far more cases than eight: `evalrunner check` on this file says what it would take.
eval: eval.yaml
targets:                                # all that may change
  - file: app.py
objective: {maximize: score, min_gain: 0.05}    # or {minimize: cost, tolerance: 0.05}
proposer:
  type: claude
  model: claude-opus-5-6
rounds: 10
budget_usd: 5
max_trials: 2000                        # the limit for an app whose cost is unknown
