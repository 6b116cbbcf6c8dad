# The fake model repeats what follows "Say: ", with %XX decoded. A list of answers makes a test of each.
prompts: ["Say: {{say}}"]
providers: [anthropic:messages:claude-haiku-5-5]
tests:
  - description: contains
    vars: {say: [Paris is nice, paris, Parisian, London]}
    assert: [{type: contains, value: Paris}]
  - description: contains a number
    vars: {say: ["4", "42", "0.4", "-4", five]}
    assert: [{type: contains, value: 4}]
  - description: contains a space
    vars: {say: [a b, ab]}
    assert: [{type: contains, value: " "}]
  - description: contains a variable
    vars: {say: [$1.50 (net), $1x50 net], expected: $1.50 (net)}
    assert: [{type: contains, value: "{{ expected }}"}]
  - description: not-contains
    vars: {say: [sorry, Sorry, fine]}
    assert: [{type: not-contains, value: sorry}]
  - description: icontains
    vars: {say: [CAFÉ, cafe, Café au lait]}
    assert: [{type: icontains, value: café}]
  - description: icontains does not fold
    vars: {say: [STRASSE, Straße]}
    assert: [{type: icontains, value: strasse}]
  - description: not-icontains
    vars: {say: [As an AI, as an ai, As a person]}
    assert: [{type: not-icontains, value: an AI}]
  - description: contains-any
    vars: {say: [red, blue and red, Red, room 17]}
    assert: [{type: contains-any, value: [red, blue, 7]}]
  - description: contains-any with commas
    vars: {say: [red, "dark, blue", blue, 'a "b"']}
    assert: [{type: contains-any, value: 'red , "dark, blue",, "a ""b"""'}]
  - description: not-contains-any
    vars: {say: [red, red blue, green]}
    assert: [{type: not-contains-any, value: [red, blue]}]
  - description: contains-all
    vars: {say: [red, blue%0Ared, Red blue]}
    assert: [{type: contains-all, value: [red, blue]}]
  - description: not-contains-all
    vars: {say: [red, blue%0Ared, green]}
    assert: [{type: not-contains-all, value: [red, blue]}]
  - description: icontains-any
    vars: {say: [RED, green]}
    assert: [{type: icontains-any, value: "Red,Blue"}]
  - description: not-icontains-any
    vars: {say: [RED, green]}
    assert: [{type: not-icontains-any, value: [red, blue]}]
  - description: icontains-all
    vars: {say: [RED Blue, RED]}
    assert: [{type: icontains-all, value: [red, blue]}]
  - description: not-icontains-all
    vars: {say: [RED Blue, RED]}
    assert: [{type: not-icontains-all, value: [red, blue]}]
  - description: starts-with
    vars: {say: ["Yes. It is", "%20Yes.", "No%0AYes.", "Yes!"]}
    assert: [{type: starts-with, value: Yes.}]
  - description: not-starts-with
    vars: {say: [I think so, So I think]}
    assert: [{type: not-starts-with, value: I think}]
  - description: equals
    vars: {say: ["yes", "yes%0A", "%20yes", "Yes", "yes yes"]}
    assert: [{type: equals, value: yes}]
  - description: equals a number
    vars: {say: ["1.5", "1.50", "105"]}
    assert: [{type: equals, value: 1.50}]
  - description: not-equals
    vars: {say: ["no", "no%20"]}
    assert: [{type: not-equals, value: "no"}]
  - description: equals data
    vars:
      say: &data
        - '{"b": [1, true], "a": 1}'
        - '{"a": 1.0, "b": [1, true]}'
        - '{"a": 1, "b": [1, 1]}'
        - '{"a": 1, "b": [1, true], "c": 0}'
        - '```json%0A{"a": 1, "b": [1, true]}%0A```'
        - prose
    assert: [{type: equals, value: {a: 1, b: [1, true]}}]
  - description: not-equals data
    vars: {say: *data}
    assert: [{type: not-equals, value: {a: 1, b: [1, true]}}]
  - description: regex ends
    vars: {say: ["2027", "2027%0A", "x%0A2027", "٢٠٢٧"]}
    assert: [{type: regex, value: '^\d{4}$'}]
  - description: regex words
    vars: {say: [a cat, écat, concat, cat é]}
    assert: [{type: regex, value: '\bcat\b(?! [^\w])'}]
  - description: regex dot
    vars: {say: [a-b, a%0Ab, a%0Db]}
    assert: [{type: regex, value: a.+b}]
  - description: regex counts
    vars: {say: [abc, ab😀]}
    assert: [{type: regex, value: '^.{1,3}$'}]
  - description: regex of JavaScript only
    vars: {say: [aa%0A!, ab!]}
    assert: [{type: regex, value: '(?<x>\w)\k<x>[^]!'}]
  - description: regex of Python only
    vars: {say: [abc]}
    assert: [{type: regex, value: '(?i)ABC'}]
  - description: not-regex
    vars: {say: [call 555-1234, call me]}
    assert: [{type: not-regex, value: '[\d]{3}-\d+'}]
  - description: is-json
    vars:
      say: &json
        - '%20{"n": 1}%0A'
        - '{"n": "one"}'
        - '```json%0A{"n": 1}%0A```'
        - '{"n": 1}%0A```%0A1%0A```'
        - 'It is {"n": 1}, not {"m": "}"}'
        - '{"n": "```"}'
        - "null"
        - NaN
    assert: [{type: is-json}]
  - description: not-is-json
    vars: {say: *json}
    assert: [{type: not-is-json}]
  - description: is-json with a schema
    vars: {say: *json}
    assert: [{type: is-json, value: &schema {type: object, required: [n], properties: {n: {type: number}}}}]
  - description: not-is-json with a schema
    vars: {say: ['{"n": 1}', '{"n": "one"}', prose]}
    assert: [{type: not-is-json, value: *schema}]
  - description: contains-json
    vars: {say: *json}
    assert: [{type: contains-json}]
  - description: contains-json with a schema
    vars: {say: ['{"m": 1} and {"n": 1}', 'So {"m": {"n": 1}}']}
    assert: [{type: contains-json, value: *schema}]
  - description: latency
    vars: {say: [quickly]}
    assert: [{type: latency, threshold: 60000}]
  - description: latency exceeded
    vars: {say: [slowly]}
    assert: [{type: latency, threshold: 100}]
  - description: not-latency
    vars: {say: [slowly]}
    assert: [{type: not-latency, threshold: 100}]
  - description: cost
    vars: {say: [briefly, at length]}
    assert: [{type: cost, threshold: 0.0002}]
