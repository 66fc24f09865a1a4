"""Makes the band of a backend or of a script from its runs, and replaces no better one unasked."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from rlparity.baselines import UnusableBaseline
from rlparity.baselines.formats import BandCurves, Golden, Metric
from rlparity.core.files import write_atomically, write_json
from rlparity.core.records import Curve
from rlparity.curves.align import align
from rlparity.curves.band import band_margin, band_width, describe_width, fit_band, judge_band
from rlparity.curves.equivalence import SEEDS_FOR_EQUIVALENCE, Margin
from rlparity.curves.shape import MARGIN, curve_scale, describe, most_learn

FIRST_SEED = 100_000  # far from the seeds that are checked: a run must not be held to itself
STORED_DECIMALS = 6

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Terms:
    """What the user asks of the new bands."""

    seeds: int
    margin: Margin | None = None  # None keeps that of the old band
    accept_worse: bool = False


@dataclass(frozen=True, kw_only=True)
class Change:
    path: Path
    old: str | None  # None if there was no usable one
    new: str
    content: BandCurves | Golden
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class RecordedBaselines:
    changes: Sequence[Change] = ()
    refusals: Sequence[str] = ()  # with any of these, nothing is written
    notes: Sequence[str] = ()


class Refused(Exception):
    """Its arguments are the reasons, each with its remedy."""


def usable(read: Callable[[], T | None]) -> T | None:
    try:
        return read()
    except UnusableBaseline:
        return None


def band_fields(
    name: str, curves: Sequence[Curve], metric: Metric, terms: Terms, old: BandCurves | None
) -> dict[str, Any]:
    """Returns the fields of a band that its runs give, if they learn."""
    aligned = align(curves)
    scale = curve_scale(aligned.groups) if len(aligned.steps) > 1 else None
    shapes = [describe(aligned.steps, run, MARGIN * scale) for run in aligned.groups[0]] if scale else []
    if not (scale and most_learn(shapes)):
        learned = sum(shape.learns for shape in shapes)
        raise Refused(
            f"{name} does not learn: the {metric} of {learned} of {len(curves)} seeds "
            "rises by over the margin"
        )
    margin = old.margin if old and old.metric == metric else None
    if terms.margin:
        margin = terms.margin.size * (scale if terms.margin.of_range else 1)
    return {
        "seeds": list(range(FIRST_SEED, FIRST_SEED + len(curves))),
        "metric": metric,
        "margin": margin,
        "steps": aligned.steps.tolist(),
        "values": aligned.groups[0].round(STORED_DECIMALS).tolist(),
    }


def require_no_worse(name: str, old: BandCurves, curves: Sequence[Curve] | None) -> None:
    """`curves` are the new runs in the old band's metric, if they have it."""
    fit = fit_band(old.curves(), curves, old.margin) if curves else None
    if fit is None or len(fit.below) or fit.is_cut_short:
        problem = judge_band(fit, old.metric)[1]
    elif fit.baseline[-1] - fit.mean[-1] > fit.margin:  # however wide the old band is
        problem = f"ends at {fit.mean[-1]:.3g}, where its stored band ends at {fit.baseline[-1]:.3g}"
    else:
        return
    raise Refused(f"{name} {problem}. To replace that band all the same, give --accept-worse")


def band_change(name: str, path: Path, band: BandCurves, old: BandCurves | None) -> Change:
    margin, seeds = band_margin(band.curves(), band.margin), (len(band.seeds), SEEDS_FOR_EQUIVALENCE)
    width, notes = band_width(np.array(band.values), SEEDS_FOR_EQUIVALENCE, margin)[-1], []
    if width > margin:
        notes.append(
            f"runs within the band of {name} will be inconclusive: {describe_width(width, margin, seeds)}"
        )
    return Change(
        path=path, old=_describe(old) if old else None, new=_describe(band), content=band, notes=notes
    )


def write_changes(changes: Sequence[Change], notes: Sequence[str] = ()) -> RecordedBaselines:
    notes = list(notes)
    for change in changes:
        if change.old is None and change.path.exists():
            names = (change.path.with_suffix(f".unusable{number or ''}") for number in itertools.count())
            kept = next(name for name in names if not name.exists())
            write_atomically(kept, change.path.read_bytes())
            notes.append(f"kept the file that was damaged, or for other settings, as {kept}")
        write_json(change.path, change.content.model_dump(mode="json"))
        notes += change.notes
    return RecordedBaselines(changes, notes=notes)


def _describe(band: BandCurves) -> str:
    means = " ".join(f"{mean:.2f}" for mean in np.mean(band.values, axis=0))
    margin = f", at a margin of {band.margin:.3g}" if band.margin else ""
    return f"{band.metric} of {len(band.seeds)} seeds{margin}: {means}"
