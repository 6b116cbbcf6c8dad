# The fake model puts the earlier messages before its answer.
prompts: [file://chat.json, file://chat.yaml]
providers: [anthropic:messages:claude-haiku-5-5, anthropic:messages:claude-sonnet-5]
tests:
  - description: chat
    vars: {tone: [kind, rude], say: 'a "quote"'}
    assert: [{type: equals, value: 'Be kind. | a "quote"'}]
