# yaml-language-server: $schema=../../schemas/eval.schema.json
name: coding-task
description: Changes to a small library, graded by tests that the agent never sees. All of it is model-written.
cases:
  - id: hours
    input: >-
      parse_duration should also take hours, and several parts in falling order of size, such as "1h30m" or "2h5s".
      Anything else, the empty string included, must still raise ValueError.
    workspace: {hidden: {test_task.py: hidden/hours.py}}
  - id: overlap
    input: >-
      merge_spans loses time: [(0, 60), (10, 20)] comes back as [(0, 20)]. It also goes wrong when the spans are not
      sorted. Fix both, without changing the caller's list.
    workspace: {hidden: {test_task.py: hidden/overlap.py}}
  - id: gaps
    input: >-
      Add gaps(spans, start, end) to timesheet.py. It returns, as sorted tuples, the parts of (start, end) that no span
      covers, and never an empty one. Spans may be unsorted, overlap, or reach outside the range.
    workspace: {hidden: {test_task.py: hidden/gaps.py}}
app:
  type: claude
  system: You maintain the Python library in your working folder. Make the change that is asked for, and test it.
  tools: [{builtin: bash}, {builtin: editor}]
models: [claude-haiku-5-5]
workspace:
  from: repo
  # Laid in at grading. The old behaviour is checked by a copy of the tests that the agent cannot weaken.
  hidden: {test_existing.py: hidden/existing.py, run_tests.py: hidden/run_tests.py}
graders:
  - type: command
    name: tests
    run: [python3, -I, run_tests.py]
    timeout_s: 60
repeats: 3
limits: {budget_usd: 2}
