"""What `diff` makes of each planted fault, against a clean script in another framework.

python benchmarks/diff_faults.py [--public-bugs | --unseen-bugs | FAULT...]
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "fixtures"))

import script_faults as faults

from rlparity.report.findings import text

CATALOGUES = {"": faults.PLANTED, "--public-bugs": faults.PUBLIC_BUGS, "--unseen-bugs": faults.UNSEEN_BUGS}

tally: Counter[str] = Counter()
at_the_edit = 0
with faults.ReusingRunner() as runner, tempfile.TemporaryDirectory() as folder:
    for name in CATALOGUES.get(" ".join(sys.argv[1:]), sys.argv[1:]):
        script = faults.planted(folder, name)
        result = runner.diff(faults.command(faults.clean_twin(name)), faults.command(script))
        tally[outcome := faults.judge(name, result)] += 1
        is_at_the_edit = any(faults.is_at_the_edit(name, script, found) for found in result.findings[:1])
        at_the_edit += is_at_the_edit
        print(f"{name}: {outcome}, {'at' if is_at_the_edit else 'not at'} the edited line")
        print(*(f"    {line}\n" for found in result.findings for line in text(found, ())), sep="", end="")
        print(*(f"    not compared: {gap}\n" for gap in result.gaps), sep="", end="", flush=True)
print(f"Of {tally.total()} faults:", ", ".join(f"{count} {outcome}" for outcome, count in tally.items()))
print(f"The first finding's origin is the edited line for {at_the_edit}.")
sys.exit(bool(tally["missed"] or tally["misnamed"]))
