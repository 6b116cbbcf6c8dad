# yaml-language-server: $schema=../../schemas/eval.schema.json
name: embedding-router-unseen
description: The same router, on 500 messages that play no part in its climb.
cases:
  - file: unseen.csv
    columns: {input: text, expected: intent}
app:
  type: python
  function: router.py:route
  watch: [router.py, intents.txt]
  isolate: false  # one worker loads the model, and all trials share it
  cost_usd: 0
graders:
  - type: label
