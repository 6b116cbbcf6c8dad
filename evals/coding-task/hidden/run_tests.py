"""Exits 0 only if the tests ran to their end and passed.

Under `python -I` the standard library comes before the workspace, so a unittest.py there is not picked up. The tests
run in a child, so code that exits with 0 as it is imported does not pass either.
"""

import re
import subprocess
import sys

TESTS = "import sys, unittest; sys.path.append('.'); unittest.main(None, ['test_existing', 'test_task'])"

report = subprocess.run([sys.executable, "-I", "-c", TESTS], stderr=subprocess.PIPE, encoding="utf-8").stderr
print(report)
sys.exit(0 if re.search(r"Ran [1-9]\d* tests in .*\n\nOK\n\Z", report) else 1)
