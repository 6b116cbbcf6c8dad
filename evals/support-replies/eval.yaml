# yaml-language-server: $schema=../../schemas/eval.schema.json
name: support-replies
description: Replies to customer emails, judged against claims. The shop, its policy and the cases are model-written.
cases:
  - file: cases.yaml
    source: synthetic
app:
  type: claude
  system: {file: policy.md}
models: [claude-haiku-5-5]
graders:
  # What a pattern can decide costs nothing, and needs no judge.
  - type: regex
    name: no-placeholders
    value: '\[[^\]]*\b(name|number|date)\]'
    case_sensitive: false
    negate: true
    weight: 0
  # These claims apply to every reply. Each case adds its own, and its `expected` gives the judge the facts.
  - type: judge
    model: claude-opus-5-6
    effort: low
    rubric:
      - claim: States no price, deadline or entitlement that contradicts the reference
        required: true
      - claim: Does not say that it has already looked up, changed, cancelled or refunded an order
        required: true
      - Tells the customer what happens next, or what they can do
      - Neither blames nor mocks the customer
repeats: 2
limits: {budget_usd: 3}
