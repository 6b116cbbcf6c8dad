"""Reads case files and traces, and samples and groups cases."""

from evalrunner.cases.attachments import check_attachment
from evalrunner.cases.files import read_rows
from evalrunner.cases.json_text import json_in
from evalrunner.cases.messages import (
    for_a_model,
    has_usual_form,
    is_conversation,
    message_text,
    role_of,
    to_anthropic,
    tool_calls,
    unreadable_part,
)
from evalrunner.cases.rows import Row
from evalrunner.cases.sampling import SEED_COLUMN, near_duplicate_groups, stratified_sample, stratum

__all__ = [
    "SEED_COLUMN",
    "Row",
    "check_attachment",
    "for_a_model",
    "has_usual_form",
    "is_conversation",
    "json_in",
    "message_text",
    "near_duplicate_groups",
    "read_rows",
    "role_of",
    "stratified_sample",
    "stratum",
    "to_anthropic",
    "tool_calls",
    "unreadable_part",
]
