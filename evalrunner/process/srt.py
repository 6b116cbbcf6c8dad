"""The sandbox on macOS: Anthropic's sandbox-runtime, which uses Seatbelt there and bubblewrap on Linux.

It is used as a library, to write the command line that we then run. Its own `srt` command sends all traffic through a
proxy for listed domains, and exits with 0 when the command is ended by a signal.
"""

import asyncio
import json
import os
import shlex
import shutil
import subprocess
import sys
import threading
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from evalrunner.process import reaper
from evalrunner.process.commands import Finished, ProcessError, uninterrupted
from evalrunner.process.view import Access, Layout, View, by_depth, find_program, layout, minimal_env, shows
from evalrunner.project.listing import real
from evalrunner.records import Json

PACKAGE = "@anthropic-ai/sandbox-runtime@0.0.78"

_ROOT = Path("/")
_KERNEL = ("/dev", "/proc", "/sys")
_MACOS = ("/System", "/Library", "/Applications", "/private/etc", "/private/var")
_MACOS_PRIVATE = (
    *("/System/Volumes/Data", "/private/var/folders", "/private/var/tmp", "/private/var/root"),
    "/usr/local/var",  # Homebrew's, on Intel
)
_SHARED = ("/tmp/claude", "/private/tmp/claude")  # srt lets every command write there, unless it is told not to
_NAME_SERVICES = ("com.apple.SystemConfiguration.configd", "com.apple.SystemConfiguration.DNSConfiguration")
_NAME_SOCKET = "/private/var/run/mDNSResponder"
_SHELL = "/bin/bash"
_STARTED = "[the sandbox has started]\n"
# The command comes as arguments, so no shell reads it. srt's own variables are replaced or removed.
_SCRIPT = f"""
cd "$1" || exit
export TMPDIR="$2"
shift 2
unset OLDPWD SANDBOX_RUNTIME
test -x "$(type -P -- "$1")" || {{ echo "the sandbox has no such program" >&2; exit 1; }}
printf %s '{_STARTED}' >&2
exec -- "$@"
"""

_ASKING = threading.Lock()


def _around(folder: Path, places: Layout) -> Iterator[Path]:
    """The fewest paths that hold all of `folder` but for `places`. A link is left out: where it leads decides."""
    with suppress(OSError):
        for path in folder.iterdir():
            if path in places or path.is_symlink():
                continue
            if any(path in place.parents for place in places):
                yield from _around(path, places)
            else:
                yield path


def _without_deep_nesting(places: dict[Path, Access]) -> dict[Path, Access]:
    """On macOS, a path that is hidden inside a shown one hides all that is under it, even what should show.

    So the outer folder is replaced with the rest of its content.
    """
    shown = [path for path in places if places[path] != "hidden"]
    between = {parent for path in shown for parent in path.parents if places.get(parent) == "hidden"}
    for outer in by_depth(shown):
        if any(outer in path.parents for path in between):
            places |= dict.fromkeys(list(_around(outer, places)), places[outer])
            del places[outer]
    return places


def _file_rules(view: View) -> Json:
    is_mac = sys.platform == "darwin"
    view = replace(
        view,
        writable=(*view.writable, view.folder, view.home, view.tmp),
        private=view.private.union(map(Path, _MACOS_PRIVATE if is_mac else ())),
    )
    places, links = layout(view, map(Path, _MACOS if is_mac else ()))
    places = _without_deep_nesting(places)
    # srt shows all that it is not told to hide. On macOS, /etc, /tmp and /var are links, and must stay readable.
    tops = [path for path in _ROOT.iterdir() if not (path in places or path.is_symlink() or str(path) in _KERNEL)]
    hidden = [*tops, *(path for path in places if places[path] == "hidden")]
    shown = [path for path in places if places[path] != "hidden"]
    shown += [link for link in links if link.parent != _ROOT and (is_mac or _is_all_shown(real(link), places))]
    if pattern := next((path for path in hidden + shown if set("*?[]") & set(str(path))), None):
        raise ProcessError(f"srt would take {pattern} for a pattern; rename it so that it has none of * ? [ ]")
    return {
        "denyRead": list(map(str, hidden)),
        "allowRead": list(map(str, shown)),
        "allowWrite": [str(path) for path in places if places[path] == "write"],
        "denyWrite": _SHARED,
    }


def _is_all_shown(path: Path, places: Layout) -> bool:
    """On Linux, srt puts in a link's place all that it leads to, and hides nothing there."""
    return shows(path, places) and not any(path in place.parents and places[place] == "hidden" for place in places)


def _settings(view: View) -> Json:
    # With no list of domains, srt leaves the network alone. With an empty list and no proxy, it allows none.
    network: Json = {"allowMachLookup": _NAME_SERVICES} if view.network else {"allowedDomains": []}
    return {
        "filesystem": _file_rules(view),
        # On Linux, a hidden folder's sockets are hidden with it. For macOS, see `_socket_rules`.
        "network": network | {"deniedDomains": [], "allowAllUnixSockets": sys.platform == "linux"},
        "enableWeakerNetworkIsolation": view.network,  # lets programs ask macOS to check a certificate
    }


def _socket_rules(view: View) -> list[str]:
    """On macOS, srt's open network includes every Unix socket. A service behind one could read hidden files."""
    own = [str(real(folder)) for folder in (view.folder, view.home, view.tmp)]
    rules = ["(allow system-socket (socket-domain AF_UNIX))", "(deny network-outbound (remote unix-socket))"]
    for path in own:
        rules.append(f"(allow network-bind network-inbound (local unix-socket {_subpath(path)}))")
    for path in [*own, _NAME_SOCKET] if view.network else own:
        rules.append(f"(allow network-outbound (remote unix-socket {_subpath(path)}))")
    return rules


def _subpath(path: str) -> str:
    return f"(subpath {json.dumps(path, ensure_ascii=False)})"


def _library() -> Path:
    program = find_program("srt", os.get_exec_path(), None)
    if program is None or not (path := real(program).with_name("index.js")).is_file():
        raise ProcessError("srt is not installed")
    return path


@cache
def _writer(_search_path: str | None) -> subprocess.Popen[bytes]:
    """One Node.js process serves all commands, since it is slow to start. It ends when we do."""
    script, module = Path(__file__).with_name("srt.mjs"), _library()
    try:
        return subprocess.Popen(
            ["node", str(script), module.as_uri()],
            cwd=module.parent,  # srt looks here for files to protect, and a workspace has none that need it
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            **reaper.DETACHED,
        )
    except OSError as error:
        raise ProcessError(f"srt needs Node.js, which cannot start: {error.strerror}") from error


def wrapper_for(view: View) -> list[str]:
    request = json.dumps({"script": _SCRIPT, "shell": _SHELL, "settings": _settings(view)})
    with _ASKING:
        writer = _writer(os.environ.get("PATH"))
        assert writer.stdin and writer.stdout
        try:
            writer.stdin.write(request.encode() + b"\n")
            writer.stdin.flush()
            answer = json.loads(writer.stdout.readline())
        except (OSError, ValueError) as error:
            _writer.cache_clear()
            raise ProcessError("srt stopped without an answer; it needs Node.js 20.11 or later") from error
    if "error" in answer:
        raise ProcessError(f"srt failed: {answer['error']}")
    program, *arguments = shlex.split(answer["command"])
    is_mac = sys.platform == "darwin"
    if arguments[-3:] != [_SHELL, "-c", _SCRIPT] or (is_mac and arguments[-5] != "-p"):
        raise ProcessError(f"srt wrote a command line of an unknown form; {PACKAGE} is known to work")
    if is_mac:  # srt has no setting for these. In the profile, the last rule that matches wins
        arguments[-4] = "\n".join([arguments[-4], *_socket_rules(view)])
    return [shutil.which(program) or program, *arguments]


async def run(
    view: View, argv: Sequence[str], env: Mapping[str, str], start: Callable[..., Awaitable[Finished]]
) -> Finished:
    wrapper = await asyncio.to_thread(wrapper_for, view)
    # Claude Code ignores TMPDIR, and here /tmp is not the trial's own.
    whole = minimal_env(env["PATH"], view.home, view.tmp) | {"CLAUDE_CODE_TMPDIR": str(view.tmp)} | dict(env)
    try:
        wrapped = [*wrapper, "sandbox", str(view.folder), whole["TMPDIR"], *argv]
        finished = await start(wrapped, cwd=view.folder, env=whole)
    finally:
        if sys.platform == "darwin":  # it has no namespace for processes that would end them all
            await uninterrupted(asyncio.to_thread(reaper.kill_marked, "CLAUDE_CODE_TMPDIR", str(view.tmp)))
    before, started, after = finished.stderr.partition(_STARTED)
    if not (started or finished.timed_out):
        raise ProcessError(f"cannot start {argv[0]} in the sandbox: {before.strip()}")
    return replace(finished, stderr=after)
