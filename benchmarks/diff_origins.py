"""What finding origins adds to a `diff` of two scripts that differ in their first updates.

python benchmarks/diff_origins.py [FAULT]...
"""

import contextlib
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

from tabulate import tabulate

sys.path.insert(0, str(Path(__file__).parents[1] / "fixtures"))

from script_faults import ReusingRunner, clean_twin, command, planted

FAULTS = ("clipped-reward", "larger-critic", "sac-no-tanh-correction")


def seconds(name: str, finds_origins: bool) -> float:
    without = mock.patch("rlparity.lockstep.diff.with_origins", lambda runner, evidence, outcomes: outcomes)
    with (
        ReusingRunner() as runner,
        tempfile.TemporaryDirectory() as folder,
        contextlib.nullcontext() if finds_origins else without,
    ):
        start = time.perf_counter()
        runner.diff(command(clean_twin(name)), command(planted(folder, name)))
        return time.perf_counter() - start


rows = []
for name in sys.argv[1:] or FAULTS:
    plain, with_origins = seconds(name, False), seconds(name, True)
    rows.append((name, with_origins, with_origins / plain))
print(tabulate(rows, ["", "seconds", "times those without origins"], floatfmt=".2f"))
