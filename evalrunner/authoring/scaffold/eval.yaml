# yaml-language-server: $schema=.schemas/eval.schema.json
name: $NAME
description: Sends each support message to a queue.

# Replace these with real ones. A file will do:  - file: cases.csv
cases:
  - id: double-charge
    input: I was charged twice this month
    expected: billing
    tags: [billing]
    source: synthetic                   # production, ticket, written or synthetic
    reason: A duplicate charge must reach billing at once
  - {id: invoice, input: "Where can I download my invoice?", expected: billing, source: synthetic}
  - {id: locked-out, input: My password no longer works, expected: account, source: synthetic}
  - {id: close, input: Please delete my profile, expected: account, source: synthetic}
  - {id: late, input: The parcel is a week late, expected: shipping, source: synthetic}
  - {id: empty-box, input: I paid but the box was empty, expected: shipping, source: synthetic}
  - {id: thanks, input: "Thanks, all sorted!", expected: none, tags: [no-action], source: synthetic}
  - {id: advert, input: Cheap followers for your account, expected: none, tags: [no-action], source: synthetic}

app:
  type: python                          # or claude, openai, command, http, recorded
  function: app.py:answer
# To test a prompt on Claude, put this in its place and set ANTHROPIC_API_KEY:
# app:
#   type: claude
#   system: Reply with one word, the queue for this message - billing, account, shipping or none.
# models: [claude-haiku-5-5]

graders:
  - type: label                         # or exact, contains, regex, number, json, python, judge ...

# repeats: 3                            # for an app whose answers vary
# gates: {min_score: 0.85}              # exit 1 below this
