"""What caching and batches save: 500 cases, a 4,000-token system prompt and short answers, at the real prices.

python -m benchmarks.speed.dollars
"""

import json
import sys
import tempfile
from pathlib import Path

from benchmarks.speed.measuring import EVALRUNNER, environment, fake_api, questions, timed, write_json

SYSTEM = "word " * 3200  # the fake counts four bytes a token
BAR = 0.25


def cost(*options, cache):
    config = {
        "name": "dollars",
        "cases": [{"input": text, "expected": word} for text, word in questions(500)],
        "app": {"type": "claude", "system": SYSTEM, "cache": cache},
        "graders": [{"type": "exact"}],
        "models": ["claude-sonnet-5-5"],
    }
    with tempfile.TemporaryDirectory() as scratch, fake_api("--strict", "--latency-ms", 200) as url:
        folder = Path(scratch)
        write_json(folder / "eval.yaml", config)
        timing = timed([EVALRUNNER, "run", "eval.yaml", "--out", "out", *options], folder, environment(url, folder))
        assert timing.exit_code == 0, (folder / "console.txt").read_text(encoding="utf-8")
        return json.loads((folder / "out/summary.json").read_bytes())["variants"][0]["cost_usd"]


def main():
    full = cost(cache=False)
    costs = {"cache: false": full, "the default": cost(cache=True), "--batch": cost("--batch", cache=True)}
    for name, dollars in costs.items():
        print(f"| {name} | ${dollars:.2f} | {dollars / full:.1%} |")
    sys.exit(costs["the default"] > BAR * full)


if __name__ == "__main__":
    main()
