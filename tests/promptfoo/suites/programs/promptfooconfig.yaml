prompts: ["{{word}}", "{{ word | upper }}"]
providers:
  - echo
  - {id: "exec: node answer.cjs", config: {mark: "!"}}
  - {id: "file://answer.py", config: {mark: "!"}}
tests:
  - description: programs
    vars: {word: [hi, "$(echo hi)"], name: Ann}
    assert: [{type: regex, value: '^(hi|HI Ann!)$'}]
