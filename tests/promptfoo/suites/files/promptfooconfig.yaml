description: Tests in files
prompts:
  - file://prompts/two.txt
  - {id: "file://prompts/loop.md", label: loop}
providers: [file://providers.yaml]
defaultTest: file://data/default.yaml
tests:
  - file://data/tests.csv
  - file://data/tests.jsonl
  - file://data/*.tests.yaml
  - description: file value
    vars: {say: from a file}
    assert: [{type: equals, value: "file://data/answer.txt"}]
