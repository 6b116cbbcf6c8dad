name: sorting
cases: [{file: sorting.csv}]
app: {type: claude, system: {file: prompt.md}}
graders: [{type: exact}]
models: [claude-haiku-5-5]
