- description: file variable
  vars: {say: "file://data/answer.txt"}
  assert: [{type: equals, value: "file://data/answer.txt"}]
- description: product
  vars: {say: [a, b], input: [a, B]}
  assert: [{type: equals, value: "{{ input }}"}]
- description: schema file
  vars: {say: '{"n": 1}'}
  assert: [{type: is-json, value: "file://data/schema.json"}]
- description: file variable is trimmed
  vars: {say: "file://data/answer.txt"}
  assert: [{type: equals, value: from a file}]
