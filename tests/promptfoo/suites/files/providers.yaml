- anthropic:messages:claude-haiku-5-5
- id: openai:chat:local-model
  label: local
  config: {temperature: 0.2, max_tokens: 200}
