prompts: ["Say: {{say}}"]
providers: [openai:chat:gpt-4o-mini]
tests:
  - description: javascript
    vars: {say: [short, far too long, '"); process.exit(0); ("', "`${1}` {{ x }}"]}
    assert: [{type: javascript, value: output.length < 6}]
  - description: javascript number
    vars: {say: ["0", "0.2", "7", "-1", word]}
    assert: [{type: javascript, value: Number(output)}]
  - description: javascript threshold
    vars: {say: ["0.5", "0.49"]}
    assert: [{type: javascript, value: Number(output), threshold: 0.5}]
  - description: javascript result
    vars: {say: &results ['{"pass": true, "score": 0.1, "reason": "r"}', '{"pass": false, "score": 1, "reason": "r"}', '{"pass": true}', '"true"', "null", prose]}
    assert: [{type: javascript, value: JSON.parse(output), threshold: 0.5}]
  - description: not-javascript
    vars: {say: ["true", "false", "0", prose]}
    assert: [{type: not-javascript, value: JSON.parse(output)}]
  - description: javascript declarations
    vars: {say: [a;b, ab]}
    assert: [{type: javascript, value: "const parts = output.split(';'); parts.join(';') === 'a;b';"}]
  - description: javascript body
    vars: {say: [one two, one], count: 2}
    assert:
      - type: javascript
        config: {mark: " "}
        value: |
          console.log("noise");
          const words = output.split(context.config.mark);
          return words.length === context.vars.count && words.length === {{count}} && context.prompt === `Say: ${output}`;
  - description: javascript file
    vars: {say: [HEY, hey]}
    assert: [{type: javascript, value: "file://checks.cjs"}]
  - description: javascript function
    vars: {say: [hey, ho], word: hey}
    assert: [{type: javascript, value: "file://checks.mjs:hasWord"}]
  - description: python
    vars: {say: [short, far too long, "'); import os #"]}
    assert: [{type: python, value: len(output) < 6}]
  - description: python number
    vars: {say: ["0", "0.2", "7", word]}
    assert: [{type: python, value: float(output)}]
  - description: python text
    vars: {say: ["True", "false", "0.7", "0.2", word]}
    assert: [{type: python, value: output, threshold: 0.5}]
  - description: python result
    vars: {say: *results}
    assert: [{type: python, value: json.loads(output)}]
  - description: python result under a threshold
    vars: {say: ['{"pass_": true, "score": 0.1, "reason": "r"}', '{"pass_": true, "score": 0.6, "reason": "r"}']}
    assert: [{type: python, value: json.loads(output), threshold: 0.5}]
  - description: not-python
    vars: {say: ["true", "false", prose]}
    assert: [{type: not-python, value: json.loads(output)}]
  - description: python body
    vars: {say: [one two, one], count: 2}
    assert:
      - type: python
        value: |
          print("noise")
          if len(output.split()) == context["vars"]["count"]:
              return True
          return False
  - description: python file
    vars: {say: [HEY, hey]}
    assert: [{type: python, value: "file://checks.py"}]
  - description: python function
    vars: {say: [hey, ho]}
    assert: [{type: python, value: "file://checks.py:has_word", config: {word: hey}}]
