"""A promptfoo config, converted to an eval that gives the same verdicts."""

from evalrunner.build.promptfoo.importing import Imported, import_config

__all__ = ["Imported", "import_config"]
