"""What lockstep showed: which of b's values were not a's, and which of those it compared like with like."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rlparity.core.records import Array
from rlparity.explain.fits import number
from rlparity.formulas.actions.acting import Choice
from rlparity.formulas.observed import TOLERANCES
from rlparity.inspection.origin import Point
from rlparity.lockstep.origins import points
from rlparity.lockstep.pairing import Pairing, StepPair
from rlparity.probe.storage import Stored
from rlparity.tracing.runner import Run
from rlparity.tracing.trace import Call, Mismatch
from rlparity.training.batches import OWN_GOAL
from rlparity.training.layers import RECURRENT, Layer
from rlparity.training.passes import Pass, Use, uses_of
from rlparity.training.updates import Update


@dataclass(frozen=True)
class Seen:
    """A value of b's in lockstep that was not a's."""

    mismatch: Mismatch
    expected: Stored
    update: Update | None  # a's; None while acting
    provoked: bool
    mask: Array | None = None  # of the entries that are of interest
    before: Stored | None = None  # a step is judged by how far it moves the weights

    @property
    def wrong(self) -> Array:
        wrong = self.mismatch.wrong.load()
        return wrong if self.mask is None else wrong & self.mask

    def values(self) -> tuple[Array, Array]:
        own = self.mismatch.own.load().astype(float)
        return self.expected.load().astype(float).reshape(own.shape), own

    @property
    def size(self) -> float:
        """The length of the difference is set against that of the longer value, so it is at most 2."""
        start = self.before.load().reshape(self.mismatch.own.shape) if self.before else 0
        mask = True if self.mask is None else self.mask
        a, b = (
            np.nan_to_num(np.where(mask, values - start, 0), posinf=0, neginf=0) for values in self.values()
        )
        return float(np.linalg.norm((a - b) * self.wrong) / (max(map(np.linalg.norm, (a, b))) or 1))


def within(seen: Iterable[Seen], mask: Array) -> list[Seen]:
    """Narrows mismatches to some of their entries, and drops those that have none left."""
    narrowed = (replace(one, mask=mask if one.mask is None else mask & one.mask) for one in seen)
    return [one for one in narrowed if one.wrong.any()]


def example(seen: Sequence[Seen]) -> str:
    first = seen[0]
    (a, b), wrong = first.values(), first.wrong
    at = np.unravel_index(np.where(wrong, np.nan_to_num(np.abs(a - b), nan=np.inf), -1).argmax(), wrong.shape)
    place = f"row {at[0]}, column {at[1]}" if len(at) == 2 else f"entry {at[0] if at else 0}"
    when = f" of update {first.update.number}" if first.update else ""
    return f"at {place}{when}, a has {number(a[at])} and b has {number(b[at])}"


def common_factor(pairs: Sequence[Sequence[Array]], tolerance: float) -> float | None:
    """Returns the positive number, if there is one, that turns each of a's arrays into b's."""
    factor = float(np.vdot(*pairs[0]) / (np.vdot(pairs[0][0], pairs[0][0]) or 1)) if pairs else 0
    is_common = all(np.abs(factor * a - b).max() <= tolerance * np.abs(b).max() for a, b in pairs)
    return factor if factor > 0 and is_common else None


def tolerance_of(pairing: Pairing) -> float:
    """The narrower dtype decides."""
    return max(TOLERANCES[side.dtype] for side in (pairing.a, pairing.b))


@dataclass(frozen=True)
class Obstacle:
    """Why two scripts could not run in lockstep."""

    reason: str
    arose_in_lockstep: bool = False
    only_rows: bool = False  # which a script may split or join without changing any step


class Evidence:
    """It is a function of the traces, and nothing writes on it. Without a run in lockstep it is empty."""

    def __init__(
        self, pairing: Pairing, lockstep: Run | None = None, obstacle: Obstacle | None = None
    ) -> None:
        self.pairing, self.a, self.b = pairing, pairing.a, pairing.b
        self.sides, self.tolerance = (self.a, self.b), tolerance_of(pairing)
        self.in_lockstep, self.obstacle = lockstep is not None, obstacle
        self.has_mismatches = bool(lockstep and any(one.field != "old" for one in lockstep.trace.mismatches))
        self.has_mismatches |= bool(obstacle and obstacle.arose_in_lockstep)
        self._expected: Mapping[str, Stored] = (lockstep and lockstep.job.expected) or {}
        self._other_weights = lockstep.trace.other_weights if lockstep else set()
        self._mismatches: dict[str, list[Mismatch]] = defaultdict(list)
        for mismatch in lockstep.trace.mismatches if lockstep else ():
            self._mismatches[mismatch.place].append(mismatch)

    @cached_property
    def uses(self) -> list[tuple[Use, Use]]:
        """These are the pairs that lockstep compared."""
        return [pair for pair in self.pairing.uses if f"call {pair[1].call.index}/input" in self._expected]

    @property
    def steps(self) -> list[StepPair]:
        return self.pairing.steps if self.in_lockstep else []

    def seen(self, place: str, field: str, update: Update | None, provoked: bool = False) -> list[Seen]:
        """Returns the first mismatch of a field, or none."""
        if update and update.overflowed:
            return []
        provoked = update.provoked if update else provoked
        before = self._expected.get(f"{place}/old") if field == "new" else None
        return [
            Seen(mismatch, self._expected[f"{place}/{mismatch.field}"], update, provoked, before=before)
            for mismatch in self._mismatches.get(place, ())
            if mismatch.field.startswith(field)
        ][:1]

    def has_mismatch(self, mismatch: Mismatch) -> bool:
        return any(one.field == mismatch.field for one in self._mismatches.get(mismatch.place, ()))

    def points_of(self, seen: Seen) -> list[Point]:
        """Returns where a mismatch lies in a's run and in b's."""
        place, pairing = seen.mismatch.place, self.pairing
        if place.startswith("tick"):
            choices = next(pair for pair in pairing.compared_choices if f"tick {pair[1].tick}" == place)
            return [*map(points.at_action, self.sides, choices)]
        if place.startswith("step"):
            return [
                *map(points.at_step, self.sides, next(one.steps for one in self.steps if one.place == place))
            ]
        calls = [(a.call, b.call) for a, b in pairing.uses]
        calls += [(a, b) for _, a, b in (*pairing.acting_calls, *pairing.aside_calls)]
        at = points.at_gradient if seen.mismatch.field.startswith("gradient") else points.at_call
        return [*map(at, self.sides, next(pair for pair in calls if f"call {pair[1].index}" == place))]

    def expected_input(self, b: Use) -> Array:
        return self._expected[f"call {b.call.index}/input"].load()

    def seen_at(self, a: Use, b: Use, field: str) -> list[Seen]:
        return self.seen(f"call {b.call.index}", field, a.within.update)

    def seen_in_steps(self, pairs: Iterable[StepPair], field: str) -> list[Seen]:
        return [seen for pair in pairs for seen in self.seen(pair.place, field, pair.update)]

    def seen_gradients(self, pairs: Iterable[tuple[Use, Use]]) -> list[Seen]:
        """Leaves out those that came back through a layer that differs, or that still had b's own weights."""
        behind = self._behind_other_weights | self._behind_unlike_layers
        return [seen for a, b in pairs if b not in behind for seen in self.seen_at(a, b, "gradient")]

    def seen_acting(self, layer: Layer) -> Iterator[Seen]:
        for called, a, b in self.pairing.acting_calls:
            if called is layer:
                yield from self.seen(f"call {b.index}", "input", None, a.provoked)

    @cached_property
    def seen_actions(self) -> list[tuple[Choice, Choice, Seen]]:
        return [
            (a, b, seen)
            for a, b in self.pairing.compared_choices
            for seen in self.seen(
                f"tick {b.tick}", "action", None, any(call.provoked for call in a.calls.values())
            )
        ]

    def seen_inside(self, layer: Layer, field: str) -> list[Seen]:
        """Returns the mismatches of a layer's state, output or next state."""
        return [
            seen
            for a, b, one in self.pairing.calls.get(layer, ())
            for seen in self.seen(f"call {b.index}", field, one.update if one else None, a.provoked)
        ]

    @cached_property
    def unlike_layers(self) -> set[Layer]:
        """Such a layer of b also gives other gradients, to its weights and to the layers before it."""
        return {
            layer
            for layer, calls in self.pairing.calls.items()
            if any(unlike_conventions(a, b) for a, b, _ in calls)
            or any(self.seen_inside(layer, field) for field in ("state", "output", "next state"))
        }

    @property
    def unlike_layers_hide_a_mismatch(self) -> bool:
        """Another fault could have caused such a gradient just as well."""
        hidden = self._behind_unlike_layers - self._behind_other_weights
        steps = [
            pair
            for pair in self.steps
            if pair.layer in self.unlike_layers and pair.update is not self.steps[0].update
        ]
        at_layers = (self.seen_at(a, b, "gradient") for a, b in self.uses if b in hidden)
        return any(at_layers) or bool(self.seen_in_steps(steps, "gradient"))

    @cached_property
    def _behind_unlike_layers(self) -> set[Use]:
        return self._behind(lambda use: use.layer in self.unlike_layers)

    @cached_property
    def _behind_other_weights(self) -> set[Use]:
        return self._behind(lambda use: f"call {use.call.index}" in self._other_weights)

    def _behind(self, differs: Callable[[Use], bool]) -> set[Use]:
        behind: set[Use] = set()
        for _, use in self.pairing.uses:
            if differs(use) and use.within.role in ("value", "policy"):
                behind |= {source for source, _ in use.sources}
                if use.layer.design.kind in RECURRENT:  # whose sources need not show
                    earlier = uses_of(self.b.model.passes[use.within.update])
                    behind |= {other for other in earlier if other.call.order < use.call.order}
        return behind

    @cached_property
    def batch_inputs(self) -> dict[tuple[Pass, Pass], list[tuple[Use, Seen]]]:
        """These are the mismatches in columns that b fills from its batch, for each pair of passes."""
        by_pass: dict[tuple[Pass, Pass], list[tuple[Use, Seen]]] = {}
        for a, b in self.uses:
            # Where only one side's action comes from a network, it is still an input that differs.
            columns = np.isin(np.arange(b.call.shape[0]), b.batch_columns)
            seen = within(self.seen_at(a, b, "input"), columns)
            by_pass.setdefault((a.within, b.within), []).extend((b, one) for one in seen)
        return by_pass

    @cached_property
    def anchors(self) -> list[tuple[Pass, Pass]]:
        return [(a, b) for a, b in self.batch_inputs if self.b.batches.anchors.get(b.update) is b]

    @cached_property
    def same_rows(self) -> dict[Update, Array]:
        """For each of b's updates, these rows hold one transition on both sides."""
        return {b.update: self._same_rows(a, b) for a, b in self.anchors}

    @property
    def is_resampled(self) -> bool:
        return not all(rows.all() for rows in self.same_rows.values())

    @cached_property
    def _other_actions(self) -> list[int]:
        """These are b's ticks at which it may have stored another action than a."""
        pairing = self.pairing
        ticks = [b.tick for _, b in pairing.disagreements] + [b.tick for _, b, _ in self.seen_actions]
        ticks += [
            b.tick
            for a, b in pairing.choices
            if pairing.both_by_policy(a, b) and not pairing.same_parameters_at(a, b)
        ]
        paired = {b.tick for _, b in pairing.choices}
        return ticks + [tick for tick in self.b.experience.tick.tolist() if tick not in paired]

    def _same_rows(self, a: Pass, b: Pass) -> Array:
        wrong = [seen.wrong.any(axis=1) for _, seen in self.batch_inputs[a, b]]
        same: Array = ~np.any([np.zeros(b.rows, bool), *wrong], axis=0)
        batch_a, batch_b = self.a.batches.batches.get(a.update), self.b.batches.batches.get(b.update)
        # A discrete action is no input, so equal inputs do not show that it is the same.
        action_is_input = self.b.experience.environment.choices is None
        if batch_a and batch_b:
            clocks = [
                np.searchsorted(np.sort(side.experience.tick), side.experience.tick[batch.steps])
                for side, batch in ((self.a, batch_a), (self.b, batch_b))
            ]
            same_goal = (batch_a.goal_time == batch_b.goal_time) & (batch_a.goal_time >= OWN_GOAL)
            same_step = batch_a.traced & batch_b.traced & (clocks[0] == clocks[1]) & same_goal
            same_action = ~np.isin(self.b.experience.tick[batch_b.steps], self._other_actions)
            return np.asarray(
                np.where(same, same_action | action_is_input | ~same_step, same_step & same_action)
            )
        if self._other_actions and min(self._other_actions) < b.update.steps[0].tick:
            return same & action_is_input
        draws = [
            [
                (draw.kind, draw.size, draw.span)
                for draw in one.update.draws
                if draw.kind not in ("normal", "dropout")
            ]
            for one in (a, b)
        ]
        return same | (draws[0] == draws[1] and a.update.clock == b.update.clock)


def unlike_conventions(a: Call, b: Call) -> list[str]:
    """Returns the names of the settings in which two calls of a layer differ."""
    return [name for name, value in a.design.settings.items() if b.design.settings.get(name, value) != value]
