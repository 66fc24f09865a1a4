"""How often the `curves` rung errs, over random splits of the real runs in the bundled bands."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from rlparity.baselines.folder import BaselinesFolder
from rlparity.catalogue import resolve_config
from rlparity.stats.align import Curve
from rlparity.stats.band import fit_band
from rlparity.stats.equivalence import ONE_LOOK, compare_curves

SPLITS = 500
SEEDS = 16
BAND_SEEDS = 20


def delayed(runs: Sequence[Curve], evaluations: int) -> list[Curve]:
    return [Curve(run.steps, [*[0.0] * evaluations, *run.values][: len(run.steps)]) for run in runs]


def main() -> None:
    folder, shared = BaselinesFolder.open(None, required=True), resolve_config()
    bands = (folder.band(backend, shared) for backend in ("tensorflow", "torch", "numpy"))
    runs = [run for band in bands if band for run in band.curves()]
    for delay in (0, 2):
        rng, counts = np.random.default_rng(0), Counter[str]()
        for _ in range(SPLITS):
            shuffled = [runs[index] for index in rng.permutation(len(runs))]
            new, baseline = delayed(shuffled[:SEEDS], delay), shuffled[SEEDS : SEEDS + BAND_SEEDS]
            counts[compare_curves(baseline[:SEEDS], new, ONE_LOOK).verdict] += 1
            counts["below the band"] += len(fit_band(baseline, new).below) > 0
        print(f"{SPLITS} splits of {len(runs)} runs, one side {delay} evaluations late: {dict(counts)}")


if __name__ == "__main__":
    main()
