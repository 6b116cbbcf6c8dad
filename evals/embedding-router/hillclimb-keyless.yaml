# yaml-language-server: $schema=../../schemas/hillclimb.schema.json
# Needs no key and no sandbox. If the verdict is to merge, it rewrites intents.txt.
eval: eval.yaml
root: .
targets:
  - file: intents.txt
proposer:
  type: command
  run: [python3, word_proposer.py]
  sandbox: none  # it is our own script, and reads only its briefing
rounds: 4
max_trials: 2000
