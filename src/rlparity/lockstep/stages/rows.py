"""Inputs from the batch that did not match in lockstep: another transition, or the same one, changed?"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rlparity.core.records import Array
from rlparity.explain.fits import number
from rlparity.formulas import audit
from rlparity.formulas.actions.links import FEWEST_ROWS
from rlparity.formulas.measured import Measured
from rlparity.formulas.settings import Unlike, each
from rlparity.inspection.findings import Gap, NotExercised
from rlparity.lockstep.evidence import Evidence, Seen, example, within
from rlparity.lockstep.origins import points
from rlparity.lockstep.quantities import Basis, Checked, Earlier, Quantity
from rlparity.lockstep.stages import acting
from rlparity.lockstep.stages.batch import in_the_batch, minibatch_order
from rlparity.lockstep.stages.sampling import unlike_sampling
from rlparity.training.batches import Batch
from rlparity.training.passes import Pass, Use, same_rows

SPOILING = ("unwritten-slot", "aliased-observation", "reset-observation")


class Unexcused(NamedTuple):
    """A mismatch in rows that hold one transition on both sides, or that one side does not hold rightly."""

    a: Pass
    b: Pass
    use: Use  # b's
    seen: Seen


def inputs(evidence: Evidence, earlier: Earlier) -> Iterator[Checked]:
    """Only rows that hold another transition are excused, and then the samplers are compared."""
    if not all(side.batches.anchors for side in evidence.sides):
        return
    unexcused: list[Unexcused] = []
    is_resampled = is_untraced = False
    for (a, b), mismatches in evidence.batch_inputs.items():
        if b.role == "other" or not mismatches:
            continue
        if (excused := _excused(evidence, earlier, a, b)) is None:
            is_untraced = True
            continue
        for use, seen in mismatches:
            is_resampled |= bool(within([seen], excused[:, None])) and not _rows_of(evidence, b).all()
            unexcused += [Unexcused(a, b, use, narrowed) for narrowed in within([seen], ~excused[:, None])]
    if is_untraced:
        yield Gap(
            "batch",
            "The scripts sample their rows in different ways, "
            "and the rows could not be traced to the environment's steps.",
        )
    rescaled = next(_normalisers(evidence), None) if is_resampled else None
    if rescaled:
        yield rescaled
    # What is wrong with the batch is wrong with its next observations too.
    if first := [one for one in unexcused if one.b.role != "target"] or unexcused:
        quantity = differing_input(evidence, first)
        if earlier.has("acting") and _may_be_own_actions(evidence, quantity.mismatches):
            yield Gap(
                "batch", "The actions in the batches could not be compared past the difference in acting."
            )
        elif quantity.unlike:
            yield quantity
        elif earlier.has(*SPOILING) or minibatch_order(evidence):
            yield Gap("batch", "The rows could not be compared past the difference in how they are picked.")
        elif not rescaled:  # a few rows that happen to be the same on both sides show the other scale again
            yield quantity
    are_on_policy = all(side.on_policy for side in evidence.sides)
    if (is_resampled or not evidence.in_lockstep) and not (are_on_policy or earlier.has(*SPOILING)):
        found = list(unlike_sampling(evidence))
        yield from (in_the_batch(evidence, subject, [named], Basis.DISTRIBUTIONS) for subject, named in found)
        if is_resampled and not found:
            yield NotExercised(
                "The scripts turn random numbers into rows in different ways. "
                "So their sampling was compared as distributions, and their losses by formula."
            )


def _may_be_own_actions(evidence: Evidence, mismatches: Sequence[Seen]) -> bool:
    """In lockstep b's environment gets a's action, but b stores its own. Few rows hold those at first."""
    size = evidence.b.experience.action.shape[1]
    return bool(evidence.seen_actions) and all(
        seen.wrong.any(axis=0).sum() <= size and seen.wrong.any(axis=1).mean() < 0.5 for seen in mismatches
    )


def _rows_of(evidence: Evidence, one: Pass) -> Array:
    """Returns which rows of a pass of b hold a's transitions."""
    same, rows = evidence.same_rows.get(one.update), evidence.b.batches.rows_of(one)
    if same is not None and rows is None and same.all():  # a part of a recurrent network
        return np.ones(one.rows, bool)
    return np.zeros(one.rows, bool) if same is None or rows is None else same[rows]


def _excused(evidence: Evidence, earlier: Earlier, a: Pass, b: Pass) -> Array | None:
    """Returns the rows with other transitions that both sides hold rightly, or None if that is unknown."""
    same = _rows_of(evidence, b)
    on_the_batch = _on_the_batch(evidence.a, a) and _on_the_batch(evidence.b, b)
    if b.role == "policy" and (a.update.number != b.update.number or not on_the_batch):
        same = np.zeros(b.rows, bool)
    sound = [_sound_rows(evidence.a, a), _sound_rows(evidence.b, b)]
    if not any(rows.all() for rows in sound) and not same.any():
        return None
    if (rows := evidence.pairing.row_map(a, b)) is not None:
        sound[0] = sound[0][rows] | (rows < 0)
    excused = ~same & sound[0] & sound[1]
    batch = evidence.b.batches.batches.get(b.update)
    if b.role == "target" and batch and (taken := evidence.b.batches.rows_of(b)) is not None:
        after_reset = evidence.b.experience.is_last[batch.steps] & earlier.has("reset-observation")
        unused = after_reset | audit.unused_next_observations(evidence.b, batch)
        excused |= unused[taken] & (same | batch.traced[taken])
    neither_is_sound = not any(rows.all() for rows in sound)
    if (~same & ~sound[0] & ~sound[1]).all() or (neither_is_sound and (~same & ~excused).any()):
        return None
    return excused


def _normalisers(evidence: Evidence) -> Iterator[Quantity]:
    """Where the rows differ, the two sides' maps from the observation to the input still must not."""
    labels = [evidence.pairing.labels(side) for side in evidence.sides]
    for a, b in evidence.anchors:
        batch_a, batch_b = evidence.a.batches.batches.get(a.update), evidence.b.batches.batches.get(b.update)
        if not (batch_a and batch_b) or evidence.same_rows[b.update].mean() > 0.5:
            continue
        maps = [_slopes_and_shifts(batch_a, labels[0]), _slopes_and_shifts(batch_b, labels[1])]
        for label in sorted(maps[0].keys() & maps[1].keys()):
            lines = maps[0][label], maps[1][label]
            # A running normaliser has seen other steps if the updates are made at other times.
            comparable = (a.update.clock == b.update.clock or (1, 0) in lines) and np.isfinite(lines).all()
            if comparable and not np.allclose(
                *lines, rtol=100 * evidence.tolerance, atol=100 * evidence.tolerance
            ):
                is_action = label >= evidence.a.experience.observation.shape[1]
                explanation = each(
                    lambda line: f"takes {number(line[0])} × the value + {number(line[1])}", *lines
                )
                yield Quantity(
                    stage="batch",
                    subject=f"the input of {a.name}",
                    detail=f"column {list(labels[0]).index(label)}",
                    at=[
                        points.at_call(evidence.a, a.uses[0].call),
                        points.at_call(evidence.b, b.uses[0].call),
                    ],
                    basis=Basis.FORMULAS,
                    unlike=[
                        Unlike(
                            "action-scale" if is_action else "normaliser",
                            explanation,
                            hides="the other columns",
                        )
                    ],
                )


def differing_input(evidence: Evidence, unexcused: Sequence[Unexcused]) -> Quantity:
    a, b, use, _ = unexcused[0]
    alike = [one for one in unexcused if one.use.layer is use.layer and one.b.role == b.role]
    seen = [one.seen for one in alike]
    columns = np.flatnonzero(np.any([one.wrong.any(axis=0) for one in seen], axis=0))
    is_action = np.isin(columns, _action_columns(evidence.b, use))
    # Any two numbers are one scale and one shift apart.
    confirming = max(int(_rows_of(evidence, one.b).sum()) or one.b.rows for one in alike)
    named = []
    if (
        is_action.all() == is_action.any()
        and confirming >= FEWEST_ROWS
        and all(_is_rescaled(evidence, one) for one in alike)
    ):
        explanation = f"the values are scaled, shifted or clipped in another way: {example(seen)}"
        hides = None if is_action.any() or _is_one_map(evidence, unexcused[0]) else "the next observations"
        named.append(Unlike("action-scale" if is_action.any() else "normaliser", explanation, hides=hides))
    span = (
        f"{len(columns)} columns from {columns[0]} to {columns[-1]}"
        if len(columns) > 1
        else f"column {columns[0]}"
    )
    return Quantity(
        stage="batch",
        subject=f"the input of {a.name}",
        detail=span,
        at=[points.at_call(evidence.a, a.uses[0].call), points.at_call(evidence.b, b.uses[0].call)],
        layers=[evidence.pairing.twin[use.layer].name, use.layer.name],
        unlike=named,
        mismatches=seen,
        updates=[anchor.update for anchor, _ in evidence.anchors],
    )


def _is_rescaled(evidence: Evidence, one: Unexcused) -> bool:
    same, values = _rows_of(evidence, one.b), one.seen.values()
    same = (same if same.any() else ~same) & np.isfinite(values[0]).all(axis=1)
    expected, given = (part[same][:, one.use.batch_columns] for part in values)
    if len(one.use.call.design.input_shape) > 1:
        expected, given = acting.pixel_pairs(expected, given)
    return acting.is_rescaled(expected, given, evidence.tolerance)


def _is_one_map(evidence: Evidence, first: Unexcused) -> bool:
    """Says whether the other scale accounts for all observations of an update, the next ones too."""
    if len(first.use.call.design.input_shape) > 1 or evidence.is_resampled:
        return False
    for layer in {
        b.layer for _, b in evidence.uses if b.within.update is first.b.update and not b.layer.parents
    }:
        pairs = [(a, b) for a, b in evidence.uses if b.layer is layer and b.within.update is first.b.update]
        columns = sorted(set.intersection(*(set(b.batch_columns) for _, b in pairs)))
        tables = [
            seen[0].values()
            if (seen := evidence.seen_at(a, b, "input"))
            else (evidence.expected_input(b),) * 2
            for a, b in pairs
        ]
        expected, given = (np.concatenate(side)[:, columns] for side in zip(*tables, strict=True))
        known = np.isfinite(expected).all(axis=1)
        if columns and not acting.is_rescaled(expected[known], given[known], evidence.tolerance):
            return False
    return True


def _slopes_and_shifts(batch: Batch, labels: Array) -> dict[int, tuple[float, float]]:
    """By label, for the columns that vary enough to measure them."""
    return {
        label: (batch.slope[j], batch.shift[j])
        for j, label in enumerate(labels)
        if label >= 0 and (labels == label).sum() == 1 and len(np.unique(batch.anchor.batch[:, j])) > 8
    }


def _action_columns(side: Measured, use: Use) -> list[int]:
    """Those that an actor fills in other passes."""
    uses = [
        other for one in side.model.all_passes("policy") for other in one.uses if other.layer is use.layer
    ]
    return [column for other in uses[:1] for column in use.batch_columns if column not in other.batch_columns]


def _on_the_batch(side: Measured, one: Pass) -> bool:
    anchor = side.batches.anchors.get(one.update)
    return anchor is not None and same_rows(one, anchor)


def _sound_rows(side: Measured, one: Pass) -> Array:
    follows, rows = audit.follows_the_batch(side, one), side.batches.rows_of(one)
    if one.role == "policy" and not _on_the_batch(side, one):
        return np.full(one.rows, side.batches.holds_real_states(one))
    if follows is None or rows is None:
        return np.zeros(one.rows, bool)
    sound: Array = follows & audit.valid_rows(side, side.batches.batches[one.update], side.batch_size)[rows]
    return sound
