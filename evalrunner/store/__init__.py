"""A run on disk: append-only JSONL, and a manifest of what was run."""

from evalrunner.store.files import digest, encode, read_json, safe_name, write_file, write_json
from evalrunner.store.journal import Journal, locked, read_lines
from evalrunner.store.runs import FORMAT, Manifest, StoredRun, open_run, read_manifest, repeats_of
from evalrunner.store.secrets import SECRETS

__all__ = [
    "FORMAT",
    "SECRETS",
    "Journal",
    "Manifest",
    "StoredRun",
    "digest",
    "encode",
    "locked",
    "open_run",
    "read_json",
    "read_lines",
    "read_manifest",
    "repeats_of",
    "safe_name",
    "write_file",
    "write_json",
]
