name: geology-rag
description: Answers questions about geology from retrieved passages
cases:
  - file: cases.jsonl
app:
  type: python
  function: rag.py:ask
  answer: $.text
graders:
  - type: contains
    name: answer
    match: any
    case_sensitive: false
  - type: retrieval
    extract: $.sources[*].id
    column: gold_passages
    k: 3
    measure_only: true
