def get_assert(output, context):
    return output.isupper()


def has_word(output, context):
    return {"pass": context["config"]["word"] in output, "score": 0.5, "reason": "looked for the word"}
