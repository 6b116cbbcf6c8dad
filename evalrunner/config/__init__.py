"""eval.yaml and its cases, read and checked before anything is spent.

Each type of app and grader declares its own needs, and this package only asks.
"""

from evalrunner.config.evaluation import Eval, select, stored_settings, stored_variants
from evalrunner.config.loading import load_eval

__all__ = ["Eval", "load_eval", "select", "stored_settings", "stored_variants"]
