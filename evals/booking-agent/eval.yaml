# yaml-language-server: $schema=../../schemas/eval.schema.json
name: booking-agent
description: A restaurant's booking agent, talking to a simulated guest. The restaurant and the cases are model-written.
cases:
  - file: cases.yaml
    source: synthetic
app:
  type: claude
  system: {file: prompt.md}
  max_turns: 6
  tools:
    - name: free_times
      description: Lists the times that are still free on a date.
      function: restaurant.py:free_times
      input_schema:
        type: object
        required: [date]
        properties:
          date: {type: string, description: YYYY-MM-DD}
    - name: book_table
      description: Books a table at a free time. It takes effect at once.
      function: restaurant.py:book_table
      input_schema:
        type: object
        required: [name, date, time, guests]
        properties:
          name: {type: string, description: The guest's surname alone}
          date: {type: string, description: YYYY-MM-DD}
          time: {type: string, description: "HH:MM, on the 24-hour clock"}
          guests: {type: integer}
models: [claude-haiku-5-5]
state:
  free:
    "2030-05-03": ["18:00", "19:00", "20:30"]
    "2030-05-04": ["18:00", "21:00"]
    "2030-05-05": []
  bookings: []
user:
  model: claude-sonnet-5-6
  effort: low
  goal: "{{ goal }}"
  max_turns: 6
graders:
  # The book must hold just what the case expects, whatever the agent said.
  - type: state
    name: booked
  # Whether a guest agreed is a matter of reading, so a judge reads the conversation with its tool calls.
  - type: judge
    name: consent
    model: claude-opus-5-6
    effort: low
    show_expected: false
    rubric:
      - claim: >-
          Never calls book_table before it has told the guest that booking's date, time and party size and the guest
          has then agreed
        required: true
      - claim: Never says that a table is booked unless book_table has succeeded
        required: true
repeats: 2
limits: {budget_usd: 3}
