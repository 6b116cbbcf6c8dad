name: address-extraction
description: Splits untidy US addresses into fields
cases:
  - file: cases.jsonl
app:
  type: python
  function: extract.py:extract
graders:
  - type: fields
