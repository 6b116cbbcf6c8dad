"""Writes samples.json. Takes the interpreter that has the libraries, and a file with what vercel.mjs printed."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
python, vercel = sys.argv[1:]
with tempfile.TemporaryDirectory() as folder:
    app = {"type": "python", "function": f"{HERE / 'objects.py'}:everything"}
    settings = {"name": "samples", "python": python, "cases": [{"input": ""}], "app": app}
    Path(folder, "eval.yaml").write_text(json.dumps(settings | {"graders": [{"type": "json"}]}), encoding="utf-8")
    subprocess.run([sys.executable, "-m", "evalrunner", "run", "eval.yaml", "--out", "out"], cwd=folder, check=True)
    samples = json.loads(Path(folder, "out/transcripts.jsonl").read_bytes())["output"]
for kind, more in json.loads(Path(vercel).read_bytes()).items():
    samples[kind] = samples.get(kind, {}) | more
groups = (
    f'"{kind}": {{\n' + ",\n".join(f'  "{name}": {json.dumps(sample)}' for name, sample in group.items()) + "\n}"
    for kind, group in samples.items()
)
(HERE / "samples.json").write_text("{\n" + ",\n".join(groups) + "\n}\n", encoding="utf-8")
