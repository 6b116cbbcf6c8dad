import os


def answer(input, state):
    if input == "b" and os.environ.get("SERVICE_DOWN"):
        raise ConnectionError("no service")
    return f"a {os.environ['TONE']} team"
