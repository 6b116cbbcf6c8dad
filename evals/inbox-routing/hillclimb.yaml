# yaml-language-server: $schema=../../schemas/hillclimb.schema.json
# Needs no key and no sandbox. If the verdict is to merge, it rewrites intents.txt.
eval: eval.yaml
root: .
targets:
  - file: intents.txt
objective: {maximize: score, min_gain: 0.05}
proposer:
  type: command
  run: [python3, keyword_proposer.py]
  sandbox: none   # it is our own script, and reads only its briefing
split: {test: 120, final: 100}   # more than the default, for a narrower interval
rounds: 8
max_trials: 3000
