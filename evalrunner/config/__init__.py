"""eval.yaml and its cases, read and checked before anything is spent."""

from evalrunner.cases.cells import alternatives, as_list, template_values, without_answers
from evalrunner.cases.spellings import caseless, plain
from evalrunner.config.environment import expand_variables, read_environment
from evalrunner.config.evaluation import Eval, select, stored_settings, stored_variants
from evalrunner.config.loading import load_eval
from evalrunner.config.usage import columns_seen
from evalrunner.documents import Document, load_document, read_yaml

__all__ = [
    "Document",
    "Eval",
    "alternatives",
    "as_list",
    "caseless",
    "columns_seen",
    "expand_variables",
    "load_document",
    "load_eval",
    "plain",
    "read_environment",
    "read_yaml",
    "select",
    "stored_settings",
    "stored_variants",
    "template_values",
    "without_answers",
]
