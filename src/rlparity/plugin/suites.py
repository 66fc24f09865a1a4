"""What runs suites/: from pytest's options to checks, and from results to test outcomes."""

import argparse
import itertools
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pytest

from rlparity.baselines import BaselinesFolder
from rlparity.checks.comparison import Comparison, RungResult, make_sides
from rlparity.checks.ladder import check
from rlparity.core.config import parse_assignments
from rlparity.core.errors import RlparityError
from rlparity.core.files import DEFAULT_FOLDER, require_writable
from rlparity.core.flags import names, optional_count
from rlparity.core.presets import resolve_config
from rlparity.execution.cache import Cache
from rlparity.execution.pool import Pool, Running
from rlparity.plugin.fixtures import running_from
from rlparity.report.output_folder import comparison_slug, write_check
from rlparity.report.terminal import footer, rung_text

DEFAULT_BACKENDS = "tensorflow,torch"
# Compared as well by default, but their seed grids are left to the nightly matrix.
EXTRAS = {
    "ppo-reach": DEFAULT_BACKENDS,
    "ppo-cartpole": DEFAULT_BACKENDS,
    "ppo-cartpoles": DEFAULT_BACKENDS,
    "fetch-reach-plain": "garage-tf,garage-torch",
}
SCRIPTS = ("torch", "keras", "jax")
DEFAULT_SCRIPTS = "torch,keras"  # JAX is an extra that an installed copy may lack
# Whoever gives one of these has chosen what to compare, and does not get the extras on top.
CHOOSING_OPTIONS = ("backends", "config", "set", "set_a", "set_b", "loop", "baselines")


@dataclass(frozen=True)
class Selection:
    """What the options ask for."""

    comparisons: list[Comparison]  # one for each pair of backends and config
    extras: list[Comparison]
    scripts: list[tuple[str, str]]  # pairs of frameworks
    seed_grids: list[int | None]
    baselines: BaselinesFolder
    out: Path
    running: Running

    @classmethod
    def from_options(cls, options: argparse.Namespace) -> Self:
        backends = names(DEFAULT_BACKENDS if options.rlparity_backends is None else options.rlparity_backends)
        if len(backends) < 2:
            raise RlparityError("--rlparity-backends needs at least two backends, such as tensorflow,torch")
        configs = [
            resolve_config(source, parse_assignments(options.rlparity_set))
            for source in options.rlparity_config or [None]
        ]
        if not options.rlparity_fresh:
            Cache()  # an unwritable one is bad input, not an error in a fixture
        baselines = BaselinesFolder.open(options.rlparity_baselines, required=True)
        comparisons = [
            Comparison(
                shared,
                make_sides(
                    shared,
                    pair,
                    parse_assignments(options.rlparity_set_a),
                    parse_assignments(options.rlparity_set_b),
                    options.rlparity_loop or "shared",
                ),
                baselines=baselines,
            )
            for shared in configs
            for pair in itertools.combinations(backends, 2)
        ]
        extras = [
            Comparison(shared, make_sides(shared, names(pair)), baselines=baselines)
            for shared, pair in zip(map(resolve_config, EXTRAS), EXTRAS.values(), strict=True)
        ]
        chosen = any(getattr(options, f"rlparity_{option}") for option in CHOOSING_OPTIONS)
        scripts = names(options.rlparity_scripts or DEFAULT_SCRIPTS)
        if len(scripts) < 2 or not set(scripts) <= set(SCRIPTS):
            raise RlparityError(f"--rlparity-scripts needs at least two of {', '.join(SCRIPTS)}")
        return cls(
            comparisons,
            [] if chosen else extras,
            [] if chosen and not options.rlparity_scripts else list(itertools.combinations(scripts, 2)),
            [optional_count(seeds, "--rlparity-seeds") for seeds in options.rlparity_seeds or [None]],
            baselines,
            options.rlparity_out or DEFAULT_FOLDER,
            running_from(options),
        )


@dataclass(frozen=True)
class Checked:
    rung: RungResult
    text: str

    def assert_passed(self) -> None:
        """Inconclusive fails too. Only a rung that does not apply skips, with its reason."""
        for note in self.rung.stale:
            warnings.warn(note, stacklevel=2)
        if self.rung.status == "skipped":
            pytest.skip(self.text)
        if self.rung.status != "passed":
            pytest.fail(self.text, pytrace=False)
        print(self.text)  # its notes reach `-rP` and the JUnit file


class Suite:
    def __init__(self, selection: Selection, pool: Pool) -> None:
        self._selection, self._pool = selection, pool

    def check(self, comparison: Comparison, rung: str) -> Checked:
        """Bad input and crashes fail the test, with their message in place of a traceback."""
        try:
            return self._check(comparison, rung)
        except RlparityError as error:
            message = str(error)
        pytest.fail(message, pytrace=False)

    def _check(self, comparison: Comparison, rung: str) -> Checked:
        name = f"{rung}-{comparison.seeds}-seeds" if comparison.seeds else rung
        out = require_writable(self._selection.out / comparison_slug(comparison) / name, "--rlparity-out")
        result = check(comparison, [rung], self._pool, self._selection.baselines.accepted_differences())
        if result.error:
            raise RlparityError(result.error)
        files = write_check(result, out)
        lines = [
            rung_text(rung, result.rungs[rung], result.comparison.command(rung)),
            *footer(files, result.reused, "--rlparity-fresh"),
        ]
        return Checked(result.rungs[rung], "\n".join(lines))
