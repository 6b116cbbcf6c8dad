# How far `evalrunner build` has come. The eval does not need this file.
done: [app, files, typed, synthetic]
about: Routes
app:
  type: recorded
labels: [billing, shipping]
delete_by: '2027-04-02'
used:
  about: 080b
  app: 94f9
  tickets: b365
  input: 2d5d
  expected: d9ff
  output: 023d
  retention: c052
