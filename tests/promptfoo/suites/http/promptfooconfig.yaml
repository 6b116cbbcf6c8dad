prompts: ["Say: {{say}}", "Say: {{say}}!"]
providers:
  - id: https
    config:
      url: "{{ env.OPENAI_BASE_URL }}/chat/completions"
      method: POST
      headers: {Content-Type: application/json, Authorization: "Bearer {{ env.OPENAI_API_KEY }}"}
      queryParams: {about: "{{prompt}}"}
      body: {model: "{{model}}", messages: [{role: user, content: "{{prompt}}"}]}
      transformResponse: json.choices[0].message.content
tests:
  - description: http
    vars: {say: ['a "b" & c', d], model: mine}
    assert: [{type: equals, value: 'a "b" & c'}]
