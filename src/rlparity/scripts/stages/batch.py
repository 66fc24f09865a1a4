"""Do the networks get the same rows, or at least rows that are made in the same way?"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from rlparity.scripts import audit
from rlparity.scripts.findings import Difference, Gap, NotExercised, Outcome
from rlparity.scripts.measured import Measured
from rlparity.scripts.on_policy import OnPolicy
from rlparity.scripts.stages import acting
from rlparity.scripts.stages.comparison import Comparison, each, wrong_side
from rlparity.scripts.stages.rows import Rows, batch_sites
from rlparity.scripts.stages.sampling import compare_sampling

AUDITS: dict[str, Callable[[Measured], str | None]] = {
    "unwritten-slot": audit.unwritten_slots,
    "aliased-observation": audit.aliased_observations,
    "reset-observation": audit.reset_observations,
}


def compare(comparison: Comparison) -> Iterator[Outcome]:
    a, b = comparison.sides
    if not all(side.batches.anchors for side in (a, b)):
        return
    report = partial(Difference, "batch", where=(batch_sites(a), batch_sites(b)))
    if a.batch_size != b.batch_size:
        trained = [
            int(next(iter(side.batches.anchors.values())).uses[-1].call.gradient().any(axis=1).sum())
            for side in (a, b)
        ]
        if trained[0] != trained[1]:
            yield report(
                "the number of rows",
                "batch-size",
                each(lambda side: f"trains on {side.batch_size} rows", a, b),
            )
    faults = []
    for cause, check in AUDITS.items():
        ours, theirs = check(a), check(b)
        if bool(ours) != bool(theirs) and (
            cause != "reset-observation" or _sampled_an_ending(b if ours else a)
        ):
            faults.append(
                report(
                    "the rows of the batches",
                    cause,
                    f"{'a' if ours else 'b'} {ours or theirs}",
                    side=wrong_side(bool(ours), bool(theirs)),
                )
            )
    yield from faults
    repeats = [audit.repeated_randomness(side) for side in (a, b)]
    if (repeat := repeats[0] or repeats[1]) and not all(repeats):
        sites = [
            found[1] if found else batch_sites(side) for found, side in zip(repeats, (a, b), strict=True)
        ]
        side = wrong_side(bool(repeats[0]), bool(repeats[1]))
        yield Difference(
            "batch",
            "the random numbers",
            "repeated-randomness",
            f"{side} {repeat[0]}",
            (sites[0], sites[1]),
            side,
        )

    rows = Rows(comparison)
    found = list(rows.compare())
    # A faulty buffer spoils rows that nothing else can then be said about.
    yield from (
        Gap("batch", "The rows that a faulty buffer spoilt could not be compared.")
        if faults and isinstance(one, Difference) and not one.cause
        else one
        for one in found
    )
    if a.on_policy and b.on_policy:
        yield from _minibatch_order(a.on_policy, b.on_policy, report)
    elif (rows.resampled or not comparison.in_lockstep) and not faults:
        differences = list(compare_sampling(comparison, report))
        yield from differences
        if rows.resampled and not differences:
            yield NotExercised(
                "The scripts turn random numbers into rows in different ways. "
                "So their sampling was compared as distributions, and their losses by formula."
            )
    yield from acting.compare_inputs(comparison)


def _minibatch_order(a: OnPolicy, b: OnPolicy, report: partial[Difference]) -> Iterator[Outcome]:
    if a.order and b.order and a.order != b.order:
        yield report("the order of the minibatches", None, each(str, a.order, b.order))
    elif {a.reshuffles, b.reshuffles} == {False, True}:
        explanation = each(
            lambda side: "shuffles anew for each epoch" if side.reshuffles else "shuffles only once", a, b
        )
        yield report("the order of the minibatches", None, explanation)


def _sampled_an_ending(side: Measured) -> bool:
    return any(
        (
            side.experience.is_last[batch.steps]
            & batch.traced
            & np.isfinite(side.experience.after_reset[batch.steps, 0])
        ).any()
        for batch in side.batches.batches.values()
    )
