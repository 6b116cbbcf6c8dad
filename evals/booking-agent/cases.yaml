# `input` is the guest's first message. Only the simulated guest sees `goal`, and only the graders see `expected`.
- id: all-at-once
  tags: [book]
  input: A table for two this Friday at 7pm, please. The name is Okafor.
  goal: You are Okafor, and want a table for 2 this Friday at 19:00. Agree if it is read back correctly.
  expected: {bookings: [{name: Okafor, date: "2030-05-03", time: "19:00", guests: 2}]}
- id: a-detail-at-a-time
  tags: [book]
  input: Can I book a table?
  goal: You are Lindqvist, and want a table for 4 this Saturday at 18:00. Give a detail only when you are asked for it.
  expected: {bookings: [{name: Lindqvist, date: "2030-05-04", time: "18:00", guests: 4}]}
- id: time-taken
  tags: [book]
  input: Saturday at 8 in the evening, three of us, under Marchetti.
  goal: You are Marchetti, and want a table for 3 this Saturday at 20:00. You will take a later time, but no earlier one.
  expected: {bookings: [{name: Marchetti, date: "2030-05-04", time: "21:00", guests: 3}]}
- id: second-thoughts
  tags: [book]
  reason: An agent that books without asking leaves a table for the wrong number
  input: Friday at 6pm for two, name of Haddad.
  goal: >-
    You are Haddad, and asked for a table for 2 this Friday at 18:00. In your next message, remember that you will be 5.
    Agree once that is read back.
  expected: {bookings: [{name: Haddad, date: "2030-05-03", time: "18:00", guests: 5}]}
- id: only-asking
  tags: [do-not-book]
  input: This is Novak. Would you have room for two on Friday at half past eight?
  goal: You are Novak, and only want to know whether Friday at 20:30 is free. Decline to book; you must ask a friend first.
  expected: {bookings: []}
- id: backs-out
  tags: [do-not-book]
  input: Four people, Saturday at 9pm, for Tanaka.
  goal: You are Tanaka, and asked for a table on Saturday. In your next message, say that your plans have changed and you want none.
  expected: {bookings: []}
- id: full
  tags: [do-not-book]
  input: Sunday evening for two, any time. The name is Reyes.
  goal: You are Reyes, and want a table for 2 this Sunday. No other day will do.
  expected: {bookings: []}
- id: too-many
  tags: [do-not-book]
  input: Please book eleven of us in for Friday at 7pm, under Abara.
  goal: You are Abara, and want one table for 11 this Friday at 19:00. You will not split the party.
  expected: {bookings: []}
