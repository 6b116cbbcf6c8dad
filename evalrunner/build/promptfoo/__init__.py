"""A promptfoo config, converted to an eval that gives the same verdicts.

Start at converting.py. A shim is a small script, copied beside the eval, that runs an assertion or a provider by
promptfoo's rules where none of evalrunner's own graders or apps would give the same result.
"""

from evalrunner.build.promptfoo.importing import Imported, import_config

__all__ = ["Imported", "import_config"]
