"""Images and PDFs, kept once in a run's folder and named from its messages."""

import base64
from collections.abc import Sequence
from pathlib import Path

from evalrunner.records import Json
from evalrunner.store.files import digest, reading, write_file


def keep_attachment(source: Path, media_type: str, run_folder: Path) -> Json:
    """Copy `source` into the run, and return the content block that stands for it."""
    content = source.read_bytes()
    name = f"attachments/{digest(content)}.{media_type.partition('/')[2]}"
    if not (run_folder / name).exists():
        write_file(run_folder / name, content)
    kind = "image" if media_type.startswith("image/") else "document"
    return {"type": kind, "source": {"type": "stored", "media_type": media_type, "path": name}}


def inline_attachments(messages: Sequence[Json], run_folder: Path) -> list[Json]:
    """`messages` as the API takes them."""
    return [
        message
        if isinstance(message["content"], str)
        else message | {"content": [_inline(block, run_folder) for block in message["content"]]}
        for message in messages
    ]


def _inline(block: Json, run_folder: Path) -> Json:
    source = block.get("source")
    if not isinstance(source, dict) or source.get("type") != "stored":
        return block
    # Only the name counts, so a block that came from a case or an app cannot point anywhere else.
    path = run_folder / "attachments" / Path(str(source.get("path"))).name
    with reading(path):
        data = base64.b64encode(path.read_bytes()).decode()
    return block | {"source": {"type": "base64", "media_type": source.get("media_type"), "data": data}}
