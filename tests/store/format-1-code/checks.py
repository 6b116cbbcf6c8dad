from rules import WORD


def ok(output):
    return WORD in output
