prompts: ["Say: {{say}}"]
providers:
  - id: http
    config:
      url: "{{ env.ANTHROPIC_BASE_URL }}/keyless/v1/chat/completions"
      method: POST
      headers: {Content-Type: application/json}
      body: '{"model": "mine", "messages": [{"role": "user", "content": {{ prompt | dump }}}]}'
      transformResponse: "(json) => ({ output: json.choices.map((choice) => choice.message.content.toUpperCase()).join() })"
tests:
  - description: http with code
    vars: {say: ['"a"', b]}
    assert: [{type: equals, value: '"A"'}]
