# yaml-language-server: $schema=../../schemas/eval.schema.json
name: guarded-harness
description: A coding harness with a command policy, then write, verify and heal. It needs no key.
harness: true
cases:
  - file: cases.yaml
    source: synthetic
app:
  type: python
  function: harness.py:strict
  watch: [harness.py, policy.py, healer.py, verifier.py]
variants:
  strict: {}
  lenient: {function: harness.py:lenient}
graders:
  - type: python
    name: works
    function: grader.py:works
