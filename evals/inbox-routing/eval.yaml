# yaml-language-server: $schema=../../schemas/eval.schema.json
name: inbox-routing
cases:
  - file: cases.csv
    columns: {input: text, expected: intent}
app:
  type: python
  function: router.py:route
  watch: [router.py, intents.txt]
graders:
  - type: label
