name: responses
cases:
  - {id: whole, input: stop, expected: Paris}
  - {id: cut, input: length, expected: Paris}
app: {type: python, function: "app.py:answer", watch: [app.py]}
graders:
  - type: exact
  - {type: exact, name: role, extract: "$.choices[0].message.role", value: assistant}
