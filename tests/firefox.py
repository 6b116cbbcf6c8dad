"""A stock Firefox, driven through WebDriver BiDi. Playwright drives only its own build, which users do not have.

Clicks and keys are real input events. Scripts only find elements and read what the page shows.
"""

import json
import shutil
import subprocess
import time
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from tests.needs import FIREFOX

KEYS = {"Enter": "\ue007", "Escape": "\ue00c", "Backspace": "\ue003"}
WAIT_S = 20
PREFERENCES = {
    "network.dns.disabled": True,  # Firefox calls its makers on starting, and none of that may leave the machine
    "network.proxy.type": 1,
    "network.proxy.socks": "127.0.0.1",
    "network.proxy.socks_port": 1,
    "network.proxy.failover_direct": False,
    "network.proxy.allow_bypass": False,
    "browser.download.folderList": 2,
    "browser.download.alwaysOpenPanel": False,
    "security.fileuri.strict_origin_policy": True,  # as users have it; automation would turn it off
}
FIND = """(selector, text) => [...document.querySelectorAll(selector)]
    .filter(element => element.checkVisibility() && element.textContent.includes(text))"""


def eventually(look):
    deadline = time.monotonic() + WAIT_S
    while not (found := look()):
        assert time.monotonic() < deadline, "it never came about"
        time.sleep(0.02)
    return found


class Firefox:
    def __init__(self, socket, downloads):
        self._socket, self._downloads, self._ids = socket, downloads, count(1)
        self.errors = []
        self._send("session.new", capabilities={"alwaysMatch": {"unhandledPromptBehavior": "accept"}})
        self._send("session.subscribe", events=["log.entryAdded"])
        self._tab = self._send("browsingContext.getTree")["contexts"][0]["context"]

    def open(self, path, width=1280, height=900):
        self._send("browsingContext.setViewport", context=self._tab, viewport={"width": width, "height": height})
        self._send("browsingContext.navigate", context=self._tab, url=Path(path).resolve().as_uri(), wait="complete")

    def reload(self):
        self._send("browsingContext.reload", context=self._tab, wait="complete")

    def texts(self, selector):
        """Of the elements that can be seen."""
        found = self._call(f"(...given) => ({FIND})(...given).map(element => element.innerText)", selector, "")
        return [item["value"] for item in found]

    def click(self, selector, text=""):
        first = f"""(...given) => ({FIND})(...given).slice(0, 1)
            .map(element => (element.scrollIntoView({{block: "center", behavior: "instant"}}), element))"""
        [element] = eventually(lambda: self._call(first, selector, text))
        origin = {"type": "element", "element": {"sharedId": element["sharedId"]}}
        move = {"type": "pointerMove", "x": 0, "y": 0, "origin": origin}
        self._act("pointer", [move, {"type": "pointerDown", "button": 0}, {"type": "pointerUp", "button": 0}])

    def press(self, *keys):
        """Each is a key's name, or text to type."""
        typed = "".join(KEYS.get(key, key) for key in keys)
        self._act("key", [{"type": kind, "value": key} for key in typed for kind in ("keyDown", "keyUp")])

    @contextmanager
    def saving(self, path):
        """Moves the file that the block downloads to `path`."""
        yield
        done = lambda: not any(self._downloads.glob("*.part"))  # noqa: E731
        [file] = eventually(lambda: done() and [file for file in self._downloads.iterdir() if file.stat().st_size])
        shutil.move(file, path)

    def _act(self, device, actions):
        self._send(
            "input.performActions", context=self._tab, actions=[{"type": device, "id": device, "actions": actions}]
        )

    def _call(self, function, *texts):
        arguments = [{"type": "string", "value": text} for text in texts]
        options = {"target": {"context": self._tab}, "awaitPromise": False, "arguments": arguments}
        return self._send("script.callFunction", functionDeclaration=function, **options)["result"]["value"]

    def _send(self, method, **params):
        self._socket.send(json.dumps({"id": next(self._ids), "method": method, "params": params}))
        while (message := json.loads(self._socket.recv(3 * WAIT_S)))["type"] == "event":
            if message["params"]["level"] == "error":
                self.errors.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]


@contextmanager
def firefox(folder):
    from websockets.sync.client import connect

    profile, downloads = folder / "profile", folder / "downloads"
    profile.mkdir()
    downloads.mkdir()
    settings = PREFERENCES | {"browser.download.dir": str(downloads)}
    lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in settings.items())
    (profile / "user.js").write_text("".join(lines), encoding="utf-8")
    program = next(filter(None, map(shutil.which, FIREFOX)))
    argv = [program, "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port", "0", "about:blank"]
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            announced = profile / "WebDriverBiDiServer.json"
            address = json.loads(eventually(lambda: announced.exists() and announced.read_bytes()))
            with connect(f"ws://{address['ws_host']}:{address['ws_port']}/session", proxy=None) as socket:
                yield Firefox(socket, downloads)
        finally:
            process.terminate()
