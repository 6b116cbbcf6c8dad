"""A promptfoo config, converted to an eval that gives the same verdicts.

Start at importing.py. A shim is a small script, copied beside the eval, that runs an assertion or a provider by
promptfoo's rules where none of evalrunner's own graders or apps would give the same result.
"""

from evalrunner.promptfoo.importing import ImportedEval, import_config

__all__ = ["ImportedEval", "import_config"]
