name: code
cases: [{id: a, input: a}, {id: b, input: b}]
state: {seats: 1}
app:
  type: python
  function: app.py:answer
  env: {TONE: friendly, PROMPT_KEY: short}
graders: [{type: python, function: "checks.py:ok"}]
