"""What `diff` makes of each planted fault, against a clean script in another framework.

python benchmarks/diff_faults.py [--public-bugs | FAULT...]
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "fixtures"))

from script_faults import PLANTED, PUBLIC_BUGS, ReusingRunner, clean_twin, command, judge, planted

tally: Counter[str] = Counter()
with ReusingRunner() as runner, tempfile.TemporaryDirectory() as folder:
    for name in PUBLIC_BUGS if sys.argv[1:] == ["--public-bugs"] else sys.argv[1:] or PLANTED:
        result = runner.diff(command(clean_twin(name)), command(planted(folder, name)))
        tally[outcome := judge(name, result)] += 1
        print(f"{name}: {outcome}")
        for found in result.findings:
            print(f"    {found.cause}, side {found.side}: {found.message}")
        print(*(f"    not compared: {gap}\n" for gap in result.gaps), sep="", end="", flush=True)
print(f"Of {tally.total()} faults:", ", ".join(f"{count} {outcome}" for outcome, count in tally.items()))
sys.exit(bool(tally["missed"] or tally["misnamed"]))
