# yaml-language-server: $schema=../../schemas/eval.schema.json
name: embedding-router
description: >-
  Routes a bank customer's message to one of 20 intents. The app embeds the message and each line of intents.txt with
  all-MiniLM-L6-v2, and answers with the intent of the nearest line.
cases:
  - file: cases.csv
    columns: {input: text, expected: intent}
app:
  type: python
  function: router.py:route
  watch: [router.py, intents.txt]
  isolate: false  # one worker loads the model, and all trials share it
  cost_usd: 0
graders:
  - type: label
