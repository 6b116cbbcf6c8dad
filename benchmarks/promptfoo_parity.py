"""Whether promptfoo and the imported eval give the same verdict for every test.

    python benchmarks/promptfoo_parity.py PATH/TO/promptfoo [SUITE ...] [--record]

Both tools run the suites in tests/promptfoo/suites against one fake server on loopback. promptfoo gets an empty home
folder, no cache and no telemetry; to be sure that it reaches nothing else, run this in a network namespace.
--record keeps promptfoo's verdicts for the quick tests.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.fake_api import FakeApi
from tests.promptfoo.parity import OBSERVED, SUITES, as_verdicts, reply, verdicts_of_run

QUIET = {f"PROMPTFOO_DISABLE_{name}": "1" for name in ("TELEMETRY", "UPDATE", "SHARING", "REMOTE_GENERATION")}


def run(argv, folder, environment, allowed=(0,)):
    done = subprocess.run(argv, cwd=folder, env=environment, capture_output=True, encoding="utf-8", timeout=600)
    if done.returncode not in allowed:
        sys.exit(f"{' '.join(argv)} exited with {done.returncode} in {folder.name}:\n{done.stdout}{done.stderr}")
    return done.stdout


def by_promptfoo(program, folder, environment):
    run([program, "eval", "--no-cache", "--no-table", "-o", "theirs.json"], folder, environment, allowed=(0, 100))
    results = json.loads((folder / "theirs.json").read_bytes())["results"]["results"]
    for result in results:  # a call that failed would pass for a failed test
        if error := (result.get("response") or {}).get("error"):
            sys.exit(f"promptfoo got no answer in {folder.name}: {error}")
    results.sort(key=lambda result: result["testIdx"])
    return as_verdicts(
        (result["testCase"]["description"], result["promptIdx"], result["success"]) for result in results
    )


def by_evalrunner(folder, environment):
    evalrunner = [sys.executable, "-m", "evalrunner"]
    run([*evalrunner, "import", "promptfooconfig.yaml", "--out", "imported"], folder, environment)
    run([*evalrunner, "run", "imported/eval.yaml", "--out", "ours"], folder, environment, allowed=(0, 3))
    return verdicts_of_run(folder / "ours")


def compare(suite, theirs, ours):
    differing = [test for test in theirs | ours if theirs.get(test) != ours.get(test)]
    letters = "".join(theirs.values())
    print(f"{suite:14} {letters.count('P'):4} pass {letters.count('F'):4} fail {len(differing):4} tests differ")
    for test in differing:
        print(f"  {test}: promptfoo {theirs.get(test)}, evalrunner {ours.get(test)}")
    return not differing


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("promptfoo", type=os.path.abspath)
    parser.add_argument("suites", nargs="*", help="default: all")
    parser.add_argument("--record", action="store_true")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - {suite.name for suite in SUITES}:
        parser.error(f"there is no suite {unknown.pop()}")
    observed, agreed = {}, []
    with FakeApi(reply) as api, tempfile.TemporaryDirectory() as home:
        path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
        environment = {"PATH": path, "HOME": home} | QUIET | api.environment
        version = run([arguments.promptfoo, "--version"], Path(home), environment).strip()
        print(f"promptfoo {version}")
        for suite in (suite for suite in SUITES if suite.name in (arguments.suites or [suite.name])):
            folder = Path(shutil.copytree(suite, Path(home) / suite.name))
            observed[suite.name] = by_promptfoo(arguments.promptfoo, folder, environment)
            agreed.append(compare(suite.name, observed[suite.name], by_evalrunner(folder, environment)))
    if arguments.record:
        kept = json.loads(OBSERVED.read_bytes())["suites"] if arguments.suites else {}
        OBSERVED.write_text(json.dumps({"promptfoo": version, "suites": kept | observed}, indent=2) + "\n", "utf-8")
    sys.exit(0 if all(agreed) else 1)


if __name__ == "__main__":
    main()
