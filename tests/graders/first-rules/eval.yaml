name: first-rules
app: {type: python, function: "app.py:answer", watch: [app.py]}
graders: [{type: contains}]
cases:
  - {id: fee, input: fee, expected: $5}
  - {id: limit, input: limit, expected: 30 days}
  - {id: city, input: city, expected: Paris}
  - {id: late, input: late, expected: Soon}
