# The fake judge passes an answer that has the word after "Mentions".
prompts: ["Say: {{say}}"]
providers: [anthropic:messages:claude-haiku-5-5]
tests:
  - description: default judge
    vars: {say: [a refund, a voucher], topic: refund}
    assert: [{type: llm-rubric, value: "Mentions {{topic}}"}]
  - description: the judge of a test
    vars: {say: [a refund, a voucher]}
    options: {provider: anthropic:messages:claude-opus-5}
    assert: [{type: llm-rubric, value: Mentions refund}, {type: llm-rubric, value: Mentions apology, weight: 0}]
  - description: the model judges itself
    vars: {say: [a refund, a voucher]}
    assert: [{type: llm-rubric, value: Mentions refund, provider: {id: anthropic:messages:claude-haiku-5-5}}]
  - description: not-llm-rubric
    vars: {say: [a refund, a voucher]}
    assert: [{type: not-llm-rubric, value: Mentions refund, provider: openai:gpt-4o}]
