# yaml-language-server: $schema=../../schemas/eval.schema.json
# The same cases on any OpenAI-compatible server, such as `llama-server -m model.gguf --alias local`.
name: inbox-routing-local
cases:
  - file: cases.csv
    columns: {input: text, expected: intent}
app:
  type: openai
  base_url: http://127.0.0.1:8080/v1
  system: {file: prompt.md}
  # Given the bare message, a small model answers the customer and routes nothing.
  prompt: "Classify this message. Reply with the intent name only.\nMessage: {{ input }}\nIntent:"
  max_tokens: 200
graders:
  - type: label
models: [local]
