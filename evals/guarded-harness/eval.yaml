# yaml-language-server: $schema=../../schemas/eval.schema.json
name: guarded-harness
description: A coding harness with a command policy, then write, verify and heal. It needs no key.
harness: true
cases:
  # Model-written and model-labelled. `input` holds the checks that the harness runs; `expected` is one that it never sees.
  - file: cases.json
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
