"""Do the networks get the same rows, or at least rows that are made in the same way?"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from rlparity.explain.fits import Array, number
from rlparity.explain.samples import FALSE_ALARM_RATE, chance_alike, shares_differ
from rlparity.scripts import audit
from rlparity.scripts.batches import OWN_GOAL
from rlparity.scripts.findings import Difference, Gap, NotExercised, Outcome, between
from rlparity.scripts.measured import Measured
from rlparity.scripts.passes import Pass, Use, same_rows
from rlparity.scripts.probe.sites import Site
from rlparity.scripts.stages import acting
from rlparity.scripts.stages.comparison import Comparison, Seen, each, example, wrong_side

AUDITS: dict[str, Callable[[Measured], str | None]] = {
    "unwritten-slot": audit.unwritten_slots,
    "aliased-observation": audit.aliased_observations,
    "reset-observation": audit.reset_observations,
}
AGES_TESTED = 2000


def compare(comparison: Comparison) -> Iterator[Outcome]:
    a, b = comparison.sides
    if not all(side.batches.anchors for side in (a, b)):
        return
    report = partial(Difference, "batch", where=(_sites(a), _sites(b)))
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
        sites = [found[1] if found else _sites(side) for found, side in zip(repeats, (a, b), strict=True)]
        side = wrong_side(bool(repeats[0]), bool(repeats[1]))
        yield Difference(
            "batch",
            "the random numbers",
            "repeated-randomness",
            f"{side} {repeat[0]}",
            (sites[0], sites[1]),
            side,
        )

    rows = _Rows(comparison)
    found = list(rows.compare())
    # A faulty buffer spoils rows that nothing else can then be said about.
    yield from (
        Gap("batch", "The rows that a faulty buffer spoilt could not be compared.")
        if faults and isinstance(one, Difference) and not one.cause
        else one
        for one in found
    )
    if (rows.resampled or not comparison.in_lockstep) and not faults:
        differences = list(_sampling(comparison, report))
        yield from differences
        if rows.resampled and not differences:
            yield NotExercised(
                "The scripts turn random numbers into rows in different ways. So their sampling was compared as distributions, and their losses by formula."
            )
    yield from acting.compare_inputs(comparison)


def _sites(side: Measured, one: Pass | None = None) -> Site:
    """From the sampling to the first network that the batch goes into."""
    one = one or next(iter(side.batches.anchors.values()))
    draws = [draw.site for draw in one.update.draws if draw.kind != "normal"]
    stepped = side.trace.sites[side.experience.site[0]]
    return between(
        draws[0] if draws else stepped, one.uses[0].call.site, *(site[-1:] for site in draws), stepped[-1:]
    )


def _sampled_an_ending(side: Measured) -> bool:
    return any(
        (
            side.experience.is_last[batch.steps]
            & batch.traced
            & np.isfinite(side.experience.after_reset[batch.steps, 0])
        ).any()
        for batch in side.batches.batches.values()
    )


class _Rows:
    """Goes through the inputs that did not match. Only rows that hold another transition are excused."""

    def __init__(self, comparison: Comparison) -> None:
        self._comparison, self.resampled = comparison, False
        others = [
            *acting.disagreements(comparison),
            *(entry[:2] for entry in acting.seen_actions(comparison)),
        ]
        paired = {theirs.tick for _, theirs in comparison.pairing.choices}
        self._other_actions = [theirs.tick for _, theirs in others] + [
            tick for tick in comparison.b.experience.tick.tolist() if tick not in paired
        ]

    def compare(self) -> Iterator[Outcome]:
        comparison = self._comparison
        by_pass: dict[tuple[Pass, Pass], list[tuple[Use, Seen]]] = {}
        for ours, theirs in comparison.uses:
            columns = np.isin(np.arange(theirs.call.shape[0]), theirs.batch_columns)
            # Where only one side's action comes from a network, it is still an input that differs.
            seen = [
                (theirs, narrowed)
                for found in comparison.seen_at(ours, theirs, "input")
                for narrowed in found.within(columns)
            ]
            by_pass.setdefault((ours.within, theirs.within), []).extend(seen)
        anchors = [pair for pair in by_pass if comparison.b.batches.anchors.get(pair[1].update) is pair[1]]
        for pair in anchors:
            comparison.same_rows[pair[1].update] = self._same_rows(*pair, [seen for _, seen in by_pass[pair]])
        unexplained: dict[object, list[tuple[Pass, Pass, Use, Seen]]] = {}
        gaps = set()
        for (ours, theirs), found in by_pass.items():
            for use, seen in found if theirs.role != "other" else ():
                excused = self._excused(ours, theirs, use)
                if excused is None:
                    gaps.add(
                        "The scripts sample their rows in different ways, and the rows could not be traced to the environment's steps."
                    )
                    continue
                self.resampled |= bool(
                    (seen.wrong & excused[:, None]).any() and not self._rows_of(theirs).all()
                )
                for narrowed in seen.within(~excused[:, None]):
                    unexplained.setdefault(theirs.role == "target", []).append((ours, theirs, use, narrowed))
        yield from (Gap("batch", reason) for reason in gaps)
        scaled = list(self._normalisers(anchors))
        yield from scaled
        # What is wrong with the batch is wrong with its next observations too.
        for found in [unexplained[key] for key in sorted(unexplained, key=bool)][:1]:
            yield self._explain(found, [ours.update for ours, _ in anchors])

    def _rows_of(self, theirs: Pass) -> Array:
        same, rows = self._comparison.same_rows.get(theirs.update), self._comparison.b.batches.rows_of(theirs)
        return np.zeros(theirs.rows, bool) if same is None or rows is None else same[rows]

    def _same_rows(self, ours: Pass, theirs: Pass, seen: Sequence[Seen]) -> Array:
        a, b = self._comparison.sides
        same = ~np.any([np.zeros(theirs.rows, bool), *(one.wrong.any(axis=1) for one in seen)], axis=0)
        one, other = a.batches.batches.get(ours.update), b.batches.batches.get(theirs.update)
        if one and other:
            clocks = [
                np.searchsorted(np.sort(side.experience.tick), side.experience.tick[batch.steps])
                for side, batch in ((a, one), (b, other))
            ]
            same_step = (
                one.traced
                & other.traced
                & (clocks[0] == clocks[1])
                & (one.goal_time == other.goal_time)
                & (one.goal_time >= OWN_GOAL)
            )
            same_action = ~np.isin(b.experience.tick[other.steps], self._other_actions)
            # A discrete action is no input, so equal inputs do not show that it is the same.
            return np.where(
                same,
                same_action | (b.experience.environment.choices is None) | ~same_step,
                same_step & same_action,
            )
        if self._other_actions and min(self._other_actions) < theirs.update.steps[0].tick:
            return same & (b.experience.environment.choices is None)
        draws = [
            [(draw.kind, draw.size, draw.span) for draw in one.update.draws if draw.kind != "normal"]
            for one in (ours, theirs)
        ]
        return same | (draws[0] == draws[1] and ours.update.clock == theirs.update.clock)

    def _excused(self, ours: Pass, theirs: Pass, use: Use) -> Array | None:
        """Rows that may differ: other transitions that both sides hold rightly. None if that cannot be told."""
        a, b = self._comparison.sides
        same = self._rows_of(theirs)
        if theirs.role == "policy" and (
            ours.update.number != theirs.update.number
            or not (_on_the_batch(a, ours) and _on_the_batch(b, theirs))
        ):
            same = np.zeros(theirs.rows, bool)
        sound = [_sound_rows(side, one) for side, one in ((a, ours), (b, theirs))]
        if not same.all() and not any(rows.all() for rows in sound) and not same.any():
            return None
        if (rows := self._comparison.pairing.row_map(ours, theirs)) is not None:
            sound[0] = sound[0][rows] | (rows < 0)
        excused = ~same & sound[0] & sound[1]
        batch = b.batches.batches.get(theirs.update)
        if theirs.role == "target" and batch and (own_rows := b.batches.rows_of(theirs)) is not None:
            after_reset = b.experience.is_last[batch.steps] & self._comparison.has_found("reset-observation")
            excused |= (after_reset | audit.unused_next_observations(b, batch))[own_rows] & (
                same | batch.traced[own_rows]
            )
        if (
            (~same & ~sound[0] & ~sound[1]).all()
            or (~same & ~excused).any()
            and not any(rows.all() for rows in sound)
        ):
            return None
        return excused

    def _normalisers(self, anchors: Sequence[tuple[Pass, Pass]]) -> Iterator[Outcome]:
        """Where the rows differ, the two sides' maps from the observation to the input still must not."""
        comparison = self._comparison
        for ours, theirs in anchors if self.resampled else ():
            batches = [
                side.batches.batches.get(one.update)
                for side, one in zip(comparison.sides, (ours, theirs), strict=True)
            ]
            if not (batches[0] and batches[1]) or comparison.same_rows[theirs.update].mean() > 0.5:
                continue
            labels = [comparison.pairing.labels(side) for side in comparison.sides]
            maps = [
                {
                    label: (batch.slope[j], batch.shift[j])
                    for j, label in enumerate(own)
                    if label >= 0
                    and (own == label).sum() == 1
                    and len(np.unique(batch.anchor.batch[:, j])) > 8
                }
                for own, batch in zip(labels, batches, strict=True)
            ]
            for label in sorted(maps[0].keys() & maps[1].keys()):
                one, other = maps[0][label], maps[1][label]
                # A running normaliser has seen other steps if the updates are made at other times.
                comparable = ours.update.clock == theirs.update.clock or (1, 0) in (one, other)
                if (
                    comparable
                    and np.isfinite([one, other]).all()
                    and not np.allclose(one, other, rtol=100 * comparison.alarm, atol=100 * comparison.alarm)
                ):
                    is_action = label >= comparison.a.experience.observation.shape[1]
                    explanation = each(
                        lambda line: f"takes {number(line[0])} × the value + {number(line[1])}", one, other
                    )
                    where = (_sites(comparison.a, ours), _sites(comparison.b, theirs))
                    yield Difference(
                        "batch",
                        f"the input of {ours.name}, column {list(labels[0]).index(label)}",
                        "action-scale" if is_action else "normaliser",
                        explanation,
                        where,
                    )
                    return

    def _explain(
        self, found: Sequence[tuple[Pass, Pass, Use, Seen]], updates: Sequence[object]
    ) -> Difference:
        comparison, (ours, theirs, use, _) = self._comparison, found[0]
        own = [entry for entry in found if entry[2].layer is use.layer and entry[1].role == theirs.role]
        seen = [entry[3] for entry in own]
        columns = np.flatnonzero(np.any([one.wrong.any(axis=0) for one in seen], axis=0))
        is_action = np.isin(columns, _action_columns(comparison.b, use))
        rescaled = is_action.all() == is_action.any()
        for _, other, _, one in own:
            same, values = self._rows_of(other), one.values()
            same = (same if same.any() else ~same) & np.isfinite(values[0]).all(axis=1)
            rescaled = rescaled and acting.is_rescaled(
                *(part[same][:, use.batch_columns] for part in values), comparison.alarm
            )
        cause = None if not rescaled else "action-scale" if is_action.any() else "normaliser"
        sound = [
            _sound_rows(side, one).all() for side, one in zip(comparison.sides, (ours, theirs), strict=True)
        ]
        span = (
            f"column {columns[0]}"
            if len(columns) == 1
            else f"{len(columns)} columns from {columns[0]} to {columns[-1]}"
        )
        return Difference(
            "batch",
            f"the input of {ours.name}, {span}",
            cause,
            "the values are scaled, shifted or clipped in another way: " * bool(rescaled) + example(seen),
            (_sites(comparison.a, ours), _sites(comparison.b, theirs)),
            # A side that normalises its next observations unlike its observations is wrong in any case.
            wrong_side(not sound[0], not sound[1])
            if cause == "normaliser" and theirs.role == "target"
            else "both",
            layers=(comparison.pairing.twin[use.layer].name, use.layer.name),
            **comparison.extent(seen, updates),
        )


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


def _sampling(comparison: Comparison, report: partial[Difference]) -> Iterator[Difference]:
    ours, theirs = map(audit.sampling, comparison.sides)
    if not (ours and theirs):
        return
    same_times = len({side.timeline.updates[0].clock for side in comparison.sides}) == 1
    ages = [found.ages[:: len(found.ages) // AGES_TESTED + 1] for found in (ours, theirs)]
    # A buffer that fills by episodes lags by up to one, which is much of a short warm-up.
    slack = (
        0
        if same_times
        else 2
        * max(side.experience.lengths.max() / side.timeline.updates[0].clock for side in comparison.sides)
    )
    if (
        chance_alike(*ages) < FALSE_ALARM_RATE
        and np.abs(np.subtract(*(np.quantile(part, [0.25, 0.5, 0.75]) for part in ages))).max() > slack
    ):
        explanation = each(
            lambda found: (
                f"takes the middle half of its rows from between {np.quantile(found.ages, 0.25):.0%} and {np.quantile(found.ages, 0.75):.0%} of the steps so far"
            ),
            ours,
            theirs,
        )
        yield report("which steps are sampled", None, explanation)
    relabels = each(lambda found: f"relabels {found.relabelled.mean():.0%} of the goals", ours, theirs)
    if shares_differ(ours.relabelled, theirs.relabelled, (ours.distinct, theirs.distinct)):
        yield report(
            "the goals",
            None if ours.relabelled.any() and theirs.relabelled.any() else "no-relabelling",
            relabels,
        )
    if not (ours.offsets.size and theirs.offsets.size):
        return
    edges: dict[str, Callable[[audit.Sampling], Array]] = {
        "from another episode": lambda found: found.other_episode,
        "that were achieved before the step": lambda found: found.offsets < 0,
        "that the step itself achieved": lambda found: found.offsets[found.remaining > 0] == 0,
        "from the episode's last state": lambda found: (found.offsets == found.remaining)[
            found.remaining > 1
        ],
    }
    # Another strategy, such as the final state or any state of the episode, is no slip of an index.
    are_future = all(
        (found.offsets >= -1).all() and (found.offsets == found.remaining).mean() < 0.5
        for found in (ours, theirs)
    )
    for goals, select in edges.items():
        flags = [select(found) for found in (ours, theirs)]
        if shares_differ(*flags):
            explanation = each(lambda found: f"takes goals {goals} in {found.mean():.1%} of its rows", *flags)  # noqa: B023
            yield report(
                "the relabelled goals",
                "future-index" if are_future and not all(map(np.any, flags)) else None,
                explanation,
            )
            return
    spreads = [
        ((found.offsets + 0.5) / (found.remaining + 1))[:: len(found.offsets) // AGES_TESTED + 1]
        for found in (ours, theirs)
    ]
    if chance_alike(*spreads) < FALSE_ALARM_RATE:
        yield report(
            "the relabelled goals",
            None,
            each(
                lambda found: f"takes goals from {found.offsets.mean() + 1:.1f} steps ahead on average",
                ours,
                theirs,
            ),
        )
