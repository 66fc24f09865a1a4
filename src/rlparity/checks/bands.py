"""Holds one side's runs to its stored band, which catches two sides that got worse together."""

import dataclasses
from collections.abc import Iterator

from rlparity.baselines.formats import Metric
from rlparity.checks.comparison import Comparison
from rlparity.checks.metric import as_curves
from rlparity.checks.results import Finding, SideRuns
from rlparity.stats.band import fit_band


def with_band(side: SideRuns, comparison: Comparison, metric: Metric) -> SideRuns:
    band = comparison.bands.get(side.side.backend)
    if band is None or band.metric != metric:
        return side
    fit = fit_band(band.curves(), as_curves(side.runs, metric))
    return dataclasses.replace(side, band=fit) if len(fit.steps) else side


def band_findings(side: SideRuns, comparison: Comparison) -> Iterator[Finding]:
    stored, band = comparison.bands.get(side.side.backend), side.band
    if stored and band is None:
        problem = f"has no {stored.metric} at the steps of its stored band; {_refresh(side, comparison)}"
    elif band and len(band.below):
        first = band.below[0]
        problem = (
            f"is below its stored band at {len(band.below)} of {len(band.steps)} evaluations, first at step "
            f"{band.steps[first]:,.0f}: {band.mean[first]:.3g} against a limit of {band.lower[first]:.3g}"
        )
    else:
        return
    yield Finding(side.side.label, None, f"{side.side} {problem}", against_baseline=True)


def band_notes(side: SideRuns, comparison: Comparison) -> Iterator[str]:
    if comparison.baselines and not comparison.bands.get(side.side.backend):
        yield "band skipped, as none is stored for this backend and config"
    elif side.band and len(side.band.above):
        step = side.band.steps[side.band.above[0]]
        yield f"above its band at step {step:,.0f}, so the baseline is stale; {_refresh(side, comparison)}"
    elif side.band and not len(side.band.below):
        yield "within its stored band"


def _refresh(side: SideRuns, comparison: Comparison) -> str:
    assert comparison.baselines is not None
    command = comparison.baselines.band_command(side.side.backend, comparison.shared, comparison.loop)
    return f"refresh it with: {command}"
