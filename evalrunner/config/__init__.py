"""eval.yaml and its cases, read and checked before anything is spent."""

from evalrunner.config.alternatives import alternatives, as_list
from evalrunner.config.documents import Document, load_document, read_yaml
from evalrunner.config.environment import expand_variables, read_environment
from evalrunner.config.evaluation import Eval, stored_settings, stored_variants
from evalrunner.config.json_paths import json_path
from evalrunner.config.loading import load_eval
from evalrunner.config.selection import select
from evalrunner.config.shown import columns_seen
from evalrunner.config.templates import TemplateError, render, render_data, template_names
from evalrunner.config.typography import caseless, plain
from evalrunner.config.usage import template_values, without_answers
from evalrunner.config.user_schemas import timed_validator

__all__ = [
    "Document",
    "Eval",
    "TemplateError",
    "alternatives",
    "as_list",
    "caseless",
    "columns_seen",
    "expand_variables",
    "json_path",
    "load_document",
    "load_eval",
    "plain",
    "read_environment",
    "read_yaml",
    "render",
    "render_data",
    "select",
    "stored_settings",
    "stored_variants",
    "template_names",
    "template_values",
    "timed_validator",
    "without_answers",
]
