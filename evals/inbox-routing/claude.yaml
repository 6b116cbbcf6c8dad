# yaml-language-server: $schema=../../schemas/eval.schema.json
# The same cases on Claude. Needs ANTHROPIC_API_KEY.
name: inbox-routing-claude
cases:
  - file: cases.csv
    columns: {input: text, expected: intent}
app:
  type: claude
  system: {file: prompt.md}
graders:
  - type: label
models: [claude-haiku-5-5, claude-sonnet-5-6]
efforts: [low]
limits: {budget_usd: 5}
