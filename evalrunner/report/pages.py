"""Templates to files. Every page is one self-contained HTML file on templates/base.html."""

import base64
import hashlib
import os
import re
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from markupsafe import Markup

from evalrunner import __version__
from evalrunner.errors import InputError, Problem
from evalrunner.report import case_view, charts, text, transcript, wording
from evalrunner.store import SECRETS, encode, write_file
from evalrunner.wording import count

if TYPE_CHECKING:
    import jinja2

HERE = Path(__file__).parent
_FOLDER: ContextVar[Path] = ContextVar("folder")  # of the page being written; imported macros see no context
_FILTERS = (
    *(text.percent, text.points, text.percent_range, text.points_range, text.dollars, text.seconds),
    *(text.number, text.moment, text.clip, text.fragment),
)


def write_page(path: Path, template: str, **context: Any) -> None:
    """The page is streamed, so a generator in `context` is never held in memory."""
    check_page(path, template)
    _FOLDER.set(path.parent)
    write_file(path, _environment().get_template(template).generate(context))


def check_page(path: Path, template: str, fix: str = "move that file, or choose another --out") -> None:
    """Refuses to replace anything but a page of the same kind. Call it before any work that leads to the page."""
    if not os.path.lexists(path):
        return
    # From the template's text, since loading Jinja would be much of the work for a report that is up to date.
    [kind] = re.findall(r"{% block kind %}([\w ]+)", (HERE / "templates" / template).read_text(encoding="utf-8"))
    if not _is_page(path, kind):
        raise InputError(
            Problem(str(path), f"a file is already here that is not evalrunner's {kind.lower()} page", fix)
        )


def _is_page(path: Path, kind: str) -> bool:
    try:
        with path.open("rb") as file:
            return f'<meta name="generator" content="evalrunner {kind}">'.encode() in file.read(200)
    except OSError:
        return False


def script_json(value: Any) -> Markup:
    return in_script(encode(value))


def in_script(encoded: bytes) -> Markup:
    """JSON that cannot end the <script> element that holds it."""
    return Markup(encoded.replace(b"</", b"<\\/").replace(b"<!", b"\\u003c!").decode())


@cache
def _asset(name: str) -> Markup:
    return Markup((HERE / "assets" / name).read_text(encoding="utf-8"))


def _asset_hash(name: str) -> str:
    """What lets an inline script, and no other, past the Content-Security-Policy."""
    return base64.b64encode(hashlib.sha256(_asset(name).encode()).digest()).decode()


def _without_secrets(value: Any) -> Any:
    return SECRETS.hide(value) if type(value) is str else value


@cache
def _environment() -> "jinja2.Environment":
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(HERE / "templates"),
        bytecode_cache=_bytecode_cache(),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_without_secrets,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {function.__name__: function for function in _FILTERS}
    environment.filters |= {"counted": count, "script_json": script_json}
    environment.filters |= {
        "isolated": lambda value: Markup(text.isolated(str(value))),
        "isolated_text": text.isolated_text,
        "sentence": lambda value: Markup(text.sentence(value)),
    }
    environment.globals |= {
        "asset": _asset,
        "asset_hash": _asset_hash,
        "lay_out": charts.lay_out,
        "page_folder": _FOLDER.get,
        "show_answer": transcript.show_answer,
        "show_content": lambda value: Markup(case_view.content(value)),
        "show_trial": transcript.show_trial,
        "show_value": transcript.show_value,
        "version": __version__,
        "wording": wording,
    }
    return environment


def _bytecode_cache() -> "jinja2.BytecodeCache | None":
    """Compiling the templates takes longer than all the rest of a small report. Jinja keeps them in a private
    folder under the system's temporary one; where it cannot, pages are only slower."""
    from jinja2.bccache import Bucket, FileSystemBytecodeCache

    class Optional(FileSystemBytecodeCache):
        def dump_bytecode(self, bucket: Bucket) -> None:
            with suppress(OSError):
                super().dump_bytecode(bucket)

    try:
        return Optional(pattern=f"evalrunner-{__version__}-%s.cache")
    except (OSError, RuntimeError):
        return None
