ANSWERS = {"fee": "It costs $50.", "limit": "In 30\u202fdays.", "city": "<think>Paris?</think>Lyon", "late": "Soon."}


def answer(input):
    return ANSWERS[input]
