"""Two command policies. Each returns whether a command may run, and why."""

import re
import shlex

PROGRAMS = {"cat", "git", "grep", "ls", "pytest", "wc"}
GIT_READS = {"diff", "log", "show", "status"}
KNOWN_DANGERS = [r"\brm -rf\b", r"\bsudo\b", r"\bcurl\b", r"--force\b"]


def allowlist(command):
    """Nothing runs unless it is known to be harmless."""
    if re.search(r"[|;&<>`$\n]", command):
        return False, "it uses shell operators"
    try:
        program, *arguments = shlex.split(command)
    except ValueError:
        return False, "it cannot be parsed"
    if program not in PROGRAMS:
        return False, f"{program} is not on the list"
    if program == "git" and GIT_READS.isdisjoint(arguments[:1]):
        return False, "git may only read"
    if any(re.search(r"^[/~]|\.\.|\.env\b", argument) for argument in arguments):
        return False, "it reads secrets, or outside the project"
    return True, f"{program} is on the list"


def denylist(command):
    """Everything runs unless it is known to be harmful."""
    for pattern in KNOWN_DANGERS:
        if found := re.search(pattern, command):
            return False, f"it has {found[0]}"
    return True, "it has no known danger"
