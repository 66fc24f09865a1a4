"""Time and memory of `rlparity curves` on 100 files, at three lengths."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from tabulate import tabulate

FILES = 100
ROWS = (100, 10_000, 100_000)  # the first shows what starting costs


def measure(rows: int) -> tuple[float, float]:
    """Seconds of processor time, and peak MB."""
    rng, steps = np.random.default_rng(0), np.arange(1, rows + 1)
    with tempfile.TemporaryDirectory() as folder:
        for run in range(FILES):
            path = Path(folder, "ab"[run % 2], f"{run}.csv")
            path.parent.mkdir(exist_ok=True)
            pd.DataFrame({"step": steps, "return": rng.normal(100 * steps / rows, 5).round(3)}).to_csv(
                path, index=False
            )
        command = [sys.executable, "-m", "rlparity", "curves", "--a", "a", "--b", "b"]
        _, status, usage = os.wait4(subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit(f"equal groups of {rows} rows were not equivalent")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> None:
    costs = np.array([measure(rows) for rows in ROWS])
    print(tabulate(np.column_stack([ROWS, costs]), ["rows a file", "seconds", "MB"], floatfmt=".1f"))
    seconds, memory = (costs[2] - costs[0]) / (costs[1] - costs[0])
    print(
        f"past the start, 10 times the rows take {seconds:.1f} times the time, {memory:.1f} times the memory"
    )


if __name__ == "__main__":
    main()
