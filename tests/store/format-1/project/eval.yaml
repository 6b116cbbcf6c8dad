name: order-desk
description: A model-written sample with a judge, a tool call and an error.
cases:
  - {id: shipped, input: "Where is order 1?", expected: shipped, tags: [status], vars: {verdict: pass, before: It left.}}
  - {id: 配送, input: "注文 2 はどこですか", expected: delayed, tags: [status, 日本語], vars: {verdict: fail, before: 不明}}
  - {id: broken, input: "Cancel everything", expected: cancelled, tags: [cancel], vars: {verdict: fail, before: No.}}
app:
  type: claude
  system: Answer with the order's status alone.
  tools:
    - name: find_order
      description: Looks up an order.
      input_schema: {type: object, properties: {number: {type: integer}}}
      result: shipped
graders:
  - {type: label, labels: [shipped, delayed, cancelled]}
  - {type: judge, model: claude-opus-5-6, rubric: [Names a status]}
  - {type: pairwise, model: claude-opus-5-6, rubric: [Is the clearer answer], baseline: {column: before}}
models: [claude-haiku-5-5]
repeats: 2
grade_twice: 2
limits: {retries: 0}
gates: {min_score: 0.5}
