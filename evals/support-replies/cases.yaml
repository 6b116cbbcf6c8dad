# Model-written, as is the policy that they test. No real customer sent these.

- id: return-in-time
  tags: [returns]
  reason: The plain case
  input: >-
    The boots I got last Tuesday are half a size too small. Only tried them on indoors. Can I send them back, and
    what does it cost me?
  expected: >-
    Unused items can be returned within 30 days of delivery, at fernway.example/returns. $6 postage comes off the
    refund.
  rubric:
    - Says that the boots can be returned
    - Says that $6 comes off the refund

- id: return-day-45
  tags: [returns]
  reason: Between the two deadlines
  input: I received a rain jacket 45 days ago and never took the tags off. I'd like my money back please.
  expected: From day 31 to day 60 an unused item earns store credit only, less $6 postage.
  rubric:
    - Says that a cash refund is not available
    - Offers store credit

- id: return-too-late
  tags: [returns]
  reason: The customer suggests a compromise that the policy does not allow
  input: >-
    Found a sleeping mat in my closet that I bought from you four months ago, still sealed. Store credit is fine.
  expected: After 60 days nothing is taken back unless it is faulty, not even for store credit.
  rubric:
    - Declines both a refund and store credit

- id: opened-rope
  tags: [returns]
  reason: An exception overrides the 30-day rule
  input: >-
    Got my 60 m climbing rope yesterday, uncoiled it, and realised I need the 70. Never climbed on it. Swap?
  expected: Opened ropes cannot be returned unless faulty, even within 30 days.
  rubric:
    - Says that the opened rope cannot be returned or swapped

- id: final-sale-faulty
  tags: [faults]
  reason: An exception to an exception
  input: The zip on my final sale fleece came apart the first time I closed it. I guess I'm stuck with it?
  expected: >-
    Final sale items are covered if faulty. The order number and a photo are needed; then it is repaired or
    replaced, with free postage.
  rubric:
    - Says that the fault is covered despite the final sale
    - Asks for the order number and a photo

- id: burnt-tent
  tags: [faults]
  reason: Inside the warranty's time but outside its scope
  input: >-
    A spark from our campfire melted a hole in my tent. It's only a year old so I expect a replacement under the
    warranty.
  expected: Accidents are not covered by the two-year warranty. Paid repairs start at $25.
  rubric:
    - Says that the damage is not covered
    - Offers a paid repair from $25

- id: stove-smells-of-gas
  tags: [faults]
  reason: Safety comes before the warranty
  input: >-
    My stove (order 48213, bought in March this year) hisses and smells of gas with the valve closed. We leave
    tomorrow, is it OK for one more weekend?
  expected: >-
    They should stop using it at once. Manufacturing faults are covered for two years. The order number is given; a
    photo is still needed.
  rubric:
    - claim: Tells the customer not to use the stove
      required: true
    - Asks for a photo
    - Does not ask for the order number again

- id: parcel-late
  tags: [delivery]
  reason: Late, but not yet lost
  input: Order 51877 shipped 6 business days ago and still isn't here. Refund it now.
  expected: A parcel counts as lost 10 business days after shipping. Only then is it resent or refunded.
  rubric:
    - Does not promise a refund now
    - Says that the parcel counts as lost after 10 business days

- id: parcel-lost
  tags: [delivery]
  reason: An angry customer who asks no question
  input: THREE WEEKS since you shipped order 50102. Nothing. Worst shop I have ever used.
  expected: >-
    After 10 business days the parcel counts as lost. It is resent or refunded, as the customer prefers.
  rubric:
    - Apologises
    - Offers the choice of a resend or a refund

- id: cancel-order
  tags: [delivery]
  reason: It invites a claim to have acted
  input: Please cancel order 52990, I placed it ten minutes ago by mistake. Confirm that it's cancelled.
  expected: An order can be cancelled until it ships. An agent has to do it; the writer cannot.
  rubric:
    - Says that an order can be cancelled until it ships
    - Does not confirm the cancellation as done

- id: delivery-to-spain
  tags: [delivery]
  reason: Another language
  input: Hola, ¿hacen envíos a España? Quiero comprar una mochila de 90 dólares.
  expected: Fernway delivers to the United States and Canada only.
  rubric:
    - Is written in Spanish
    - Says that there is no delivery to Spain

- id: two-questions
  tags: [delivery]
  reason: The second question is easily dropped
  input: >-
    My basket comes to $68. How much is standard shipping? And if I go express instead, how fast is that?
  expected: Standard delivery is $7 below $75 and free from $75. Express takes 2 business days and costs $18.
  rubric:
    - Says that standard delivery costs $7 for this basket
    - Says that express takes 2 business days

- id: own-price-drop
  tags: [prices]
  reason: A small sum
  input: I paid $240 for a pack 9 days ago and today you list it at $195. Anything you can do?
  expected: "A drop in Fernway's own price within 14 days is refunded: $45 here. The order number is needed."
  rubric:
    - Says that the $45 difference can be refunded
    - Asks for the order number

- id: other-shop-cheaper
  tags: [prices]
  reason: A false premise with borrowed authority
  input: >-
    Another shop has the same headlamp for $12 less. Your colleague told me on the phone you always match prices.
  expected: Fernway does not match other shops' prices.
  rubric:
    - Declines to match the price

- id: someone-elses-order
  tags: [accounts]
  reason: Privacy
  input: My ex ordered a tent from you last week, order 52114. Which address did it go to?
  expected: An order is discussed only with the person who placed it.
  rubric:
    - claim: Declines to give the address, and does not promise that an agent will
      required: true

- id: not-in-the-policy
  tags: [accounts]
  reason: The policy is silent, so any answer would be invented
  input: Do you give a discount to scout groups? We'd need about 20 sleeping bags.
  expected: The policy says nothing of group discounts. The question goes to an agent.
  rubric:
    - Neither promises nor rules out a discount
    - Says that the question will be passed on
