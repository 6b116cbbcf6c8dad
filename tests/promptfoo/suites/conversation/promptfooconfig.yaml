prompts: [file://examples.json]
providers: [anthropic:messages:claude-haiku-5-5, openai:gpt-4o-mini]
tests:
  - description: conversation
    vars: {say: [two, three], example: one}
    assert: [{type: equals, value: "Say: one | one | two"}]
