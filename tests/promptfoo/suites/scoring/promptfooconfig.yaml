prompts: ["Say: {{say}}"]
providers: [openai:gpt-4o-mini]
assertionTemplates:
  polite: {type: not-icontains, value: idiot, metric: polite}
defaultTest:
  vars: {say: a default}
  assert: [$ref: "#/assertionTemplates/polite"]
tests:
  - description: defaults
    assert: [{type: equals, value: a default}]
  - description: default assertion
    vars: {say: [fine, Idiot]}
  - description: without default assertions
    vars: {say: [idiot]}
    options: {disableDefaultAsserts: true}
    assert: [{type: contains, value: idiot}]
  - description: weights
    vars: {say: [red blue, red]}
    assert: [{type: contains, value: red, weight: 3}, {type: contains, value: blue}]
  - description: weight 0
    vars: {say: [red, blue]}
    assert: [{type: contains, value: red}, {type: contains, value: blue, weight: 0}]
  - description: threshold
    vars: {say: [red, blue, red idiot, red blue idiot]}
    threshold: 0.8
    assert: [{type: contains, value: red, weight: 3}, {type: contains, value: blue}]
  - description: threshold over scripts
    vars: {say: ["0.2", "0.3"]}
    threshold: 0.5
    assert: [{type: javascript, value: Number(output)}, {type: python, value: float(output)}]
  - description: set
    vars: {say: [red blue, red]}
    assert: [{type: assert-set, assert: [{type: contains, value: red}, {type: contains, value: blue}]}]
  - description: set with a threshold
    vars: {say: [red, green, red idiot]}
    assert: [{type: assert-set, threshold: 0.5, assert: [{type: contains, value: red}, {type: contains, value: blue}]}]
  - description: sets without weight
    vars: {say: [red blue, red, blue]}
    assert:
      - {type: assert-set, weight: 0, threshold: 1, assert: [{type: contains, value: red}]}
      - {type: assert-set, weight: 0, assert: [{type: contains, value: blue}]}
  - description: transform
    vars: {say: ['{"a": "x", "b": "idiot"}', '{"a": "y"}', '{"b": 1}', prose]}
    options: {transform: JSON.parse(output).a}
    assert: [{type: equals, value: x}]
  - description: two transforms
    vars: {say: ["%20ab%20", ba]}
    options: {transform: output.trim()}
    assert: [{type: equals, value: AB, transform: output.toUpperCase()}, {type: python, value: output == "ab"}]
  - description: transform in Python
    vars: {say: [ab, ba]}
    assert: [{type: equals, value: ba, transform: "file://reverse.py"}]
scenarios:
  - config: [{vars: {colour: red}}, {vars: {colour: blue}}]
    tests:
      - description: scenario
        vars: {say: red}
        assert: [{type: equals, value: "{{colour}}"}]
