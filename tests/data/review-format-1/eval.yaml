name: queues
cases:
  - {id: charge, input: I was charged twice, expected: billing, output: billing}
  - {id: parcel, input: The parcel is late, expected: billing, output: shipping}
  - {id: advert, input: Cheap followers, expected: shipping, output: billing}
  - {id: box, input: The box was empty, expected: shipping, output: shipping}
app: {type: recorded}
graders: [{type: label}]
