"""Reading case files, and what can be said of cases without running them."""

from evalrunner.cases.attachments import check_attachment
from evalrunner.cases.duplicates import near_duplicate_groups
from evalrunner.cases.files import read_rows
from evalrunner.cases.messages import is_conversation, message_text, to_anthropic, tool_calls
from evalrunner.cases.rows import Row
from evalrunner.cases.sampling import stratified_sample, stratum

__all__ = [
    "Row",
    "check_attachment",
    "is_conversation",
    "message_text",
    "near_duplicate_groups",
    "read_rows",
    "stratified_sample",
    "stratum",
    "to_anthropic",
    "tool_calls",
]
