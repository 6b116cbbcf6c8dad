def answer(input):
    choice = {"message": {"role": "assistant", "content": "Paris"}, "finish_reason": input}
    return {"object": "chat.completion", "choices": [choice]}
