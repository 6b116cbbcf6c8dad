assert:
  - type: not-equals
    value: forbidden
