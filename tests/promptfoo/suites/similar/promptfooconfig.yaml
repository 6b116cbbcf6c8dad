# The fake server's embeddings are nearer for texts that share more words.
prompts: ["Say: {{say}}"]
providers: [openai:responses:gpt-4o, openai:chat:gpt-4o-mini]
defaultTest:
  vars:
    say: [we refund orders within thirty days, we refund orders within ten days, we refund nothing, hello there]
tests:
  - description: usual threshold
    assert: [{type: similar, value: we refund orders within thirty days}]
  - description: own threshold and model
    assert:
      - type: similar
        value: we refund orders within thirty days
        threshold: 0.95
        provider: openai:embedding:text-embedding-3-small
  - description: any of several
    options: {provider: {embedding: openai:embedding:text-embedding-3-small}}
    assert: [{type: similar, value: [hello there, we refund nothing], threshold: 0.9}]
