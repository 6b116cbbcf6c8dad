eval: sorting.yaml
root: .
targets: [{file: prompt.md}]
proposer: {type: claude, model: claude-opus-5-6}
rounds: 5
budget_usd: 25
