"""Reads a run's folder as a user's script would."""

import json
from pathlib import Path


def lines(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


def last_lines(path):
    return {(row["variant"], row["case_id"], row["repeat"]): row for row in lines(path)}


def results(folder="out"):
    """By case id, for a run with one trial a case."""
    return {row["case_id"]: row for row in lines(Path(folder, "results.jsonl"))}


def transcripts(folder="out"):
    return {row["case_id"]: row for row in lines(Path(folder, "transcripts.jsonl"))}


def summary(folder="out"):
    return json.loads(Path(folder, "summary.json").read_bytes())


def everything_in(folder="out"):
    return b"\n".join(path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()).decode(errors="replace")
