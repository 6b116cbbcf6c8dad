"""A run on disk: append-only JSONL, and a manifest of what was run."""

from evalrunner.settings import LARGEST_AMOUNT
from evalrunner.store.checks import check_amounts, check_detail
from evalrunner.store.files import (
    StoredData,
    digest,
    encode,
    encode_exactly,
    inline_attachments,
    keep_attachment,
    read_json,
    safe_name,
    stored_as_text,
    write_file,
    write_json,
)
from evalrunner.store.journal import Journal, locked, read_lines
from evalrunner.store.runs import (
    FORMAT,
    Manifest,
    StoredRun,
    open_run,
    read_climb_summary,
    read_manifest,
    read_trials,
    repeats_of,
)
from evalrunner.store.secrets import SECRETS, SecretLost, map_text

__all__ = [
    "FORMAT",
    "LARGEST_AMOUNT",
    "SECRETS",
    "Journal",
    "Manifest",
    "SecretLost",
    "StoredData",
    "StoredRun",
    "check_amounts",
    "check_detail",
    "digest",
    "encode",
    "encode_exactly",
    "inline_attachments",
    "keep_attachment",
    "locked",
    "map_text",
    "open_run",
    "read_climb_summary",
    "read_json",
    "read_lines",
    "read_manifest",
    "read_trials",
    "repeats_of",
    "safe_name",
    "stored_as_text",
    "write_file",
    "write_json",
]
