"""Repairs one slip at a time, from the error alone. It never sees the checks, and cannot fix wrong logic."""

import difflib
import re
import sys


def heal(code, error):
    """The repaired code, or the same code if no repair applies."""
    if found := re.search(r"NameError: name '(\w+)' is not defined", error):
        return define(code, found[1])
    if "SyntaxError: expected ':'" in error:
        return add_colon(code, int(re.findall(r"line (\d+)", error)[-1]))
    return code


def define(code, name):
    if name in sys.stdlib_module_names:
        return f"import {name}\n{code}"
    close = difflib.get_close_matches(name, sorted(set(re.findall(r"\w+", code)) - {name}), n=1)
    return re.sub(rf"\b{name}\b", close[0], code) if close else code


def add_colon(code, line):
    lines = code.split("\n")
    lines[line - 1] += ":"
    return "\n".join(lines)
