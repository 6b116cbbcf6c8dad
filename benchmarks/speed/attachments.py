"""The peak memory of a run whose cases each have a different 3 MB image: alone, with a judge, and in batches."""

import json
import os
import struct
import subprocess
import sys
import tempfile
import zlib
from collections import deque
from pathlib import Path

from tests.fake_api import FakeApi, fitting_reply

CASES = 200
EXACT = {"type": "exact"}
JUDGE = {"type": "judge", "model": "claude-opus-5-6", "rubric": ["It names the colour"]}
RUNS = {"app": (EXACT, []), "app and judge": (JUDGE, []), "app and judge, --batch": (JUDGE, ["--batch"])}
# A child's peak starts at the size of its parent, which holds the fake API. So a small process starts the run.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // (2**20 if sys.platform == "darwin" else 2**10))
"""


def noise(side: int) -> bytes:
    """A PNG that cannot be compressed."""

    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    pixels = zlib.compress(b"".join(b"\0" + os.urandom(3 * side) for _ in range(side)), 0)
    header = struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")


def peak_mb(folder: Path, grader: dict[str, object], options: list[str]) -> str:
    cases = [{"input": f"q{n}", "expected": "ok", "attachments": [f"{n}.png"]} for n in range(CASES)]
    config = {"name": "images", "cases": cases, "app": {"type": "claude"}, "models": ["claude-haiku-5-5"]}
    (folder / "eval.yaml").write_text(json.dumps(config | {"graders": [grader]}), encoding="utf-8")
    with FakeApi(fitting_reply, latency_s=0.5) as api, tempfile.TemporaryDirectory() as out:
        api.requests = deque(maxlen=1)
        run = [sys.executable, "-m", "evalrunner", "run", "eval.yaml", "--out", out, *options]
        command = [sys.executable, "-c", MEASURE, *run]
        return subprocess.check_output(command, cwd=folder, env=os.environ | api.environment, text=True).strip()


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for n in range(CASES):
            Path(folder, f"{n}.png").write_bytes(noise(side=1000))
        for name, (grader, options) in RUNS.items():
            print(f"{name}: {peak_mb(Path(folder), grader, options)} MB", flush=True)


if __name__ == "__main__":
    main()
