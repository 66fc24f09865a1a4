"""b's part in a whole run. Its environments' results, its actions and its optimisers' steps must be a's."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from ..environments.episodes import Episodes
from ..environments.feeds import FedReset, FedStep, Feed
from ..recorder import LayerCall
from ..sites import Site, here
from ..storage import Array, differing, sketch
from .calls import Input, Partners
from .channel import Message
from .fingerprints import is_close, largest
from .side import Side
from .window import Window


class Follower(Side):
    """It stops at the first difference, which it writes down as a parting."""

    swaps = True

    def __init__(self, job: dict[str, Any]) -> None:
        super().__init__(job)
        self.window, self._tolerance = Window(self.plan["descriptor"]), job["tolerance"]
        self._partners = Partners(self.plan, self.window, self._tolerance)
        self._begun: dict[int, Input] = {}
        self._optimisers = defaultdict[object, set[tuple[int, ...]]](set)  # their tensors, by their shapes
        self._stepped: dict[int, tuple[Array, Message, Site]] = {}  # each tensor's last step, on both sides
        self._gradients: dict[int, Sequence[Array]] = {}  # those that were not a's, by step
        self._harmless: set[Site] = set()  # lines whose calls had no partner, and did no harm
        self._first_call = 0  # of a's, since all last agreed
        self._action, self._largest_action = np.zeros(0), 0.0
        self.compared: set[int] = set()  # the environments whose step under way had a partner
        self.unpaired_steps = self._other_gradients = self._terminations = 0
        self.before_finishing.append(self._end)

    def part(self, kind: str, partner: Message | None, site: Site | None = None, **details: Any) -> NoReturn:
        calls = [call["index"] for calls in self.window.calls.values() for call in calls]
        self.write(
            "parting",
            kind=kind,
            update=partner["update"] if partner and partner.kind == "tensor" else self.updates + 1,
            step=self.training_steps,
            site=self.site(here() if site is None else site),
            site_of_a=partner["site"] if partner else None,
            first_call=self._first_call,
            last_call=max(calls, default=self._first_call),
            **details,
        )
        self.finish("stopped")

    def _part_at_its_origin(self, kind: str, partner: Message, site: Site, **details: Any) -> NoReturn:
        for call in self._partners.unmatched:
            if call.site not in self._harmless:
                details |= {"differs": call.differs, "call_site": self.site(call.site)}
                self.part(kind, partner, site, call_site_of_a=call.partner["site"], **details)
        self.part(kind, partner, site, **details)

    def _agreed(self) -> None:
        self._harmless.update(call.site for call in self._partners.unmatched)
        self._partners.unmatched.clear()

    def stop_if_a_was_stopped(self) -> None:
        if self.window.ending not in (None, "ended"):
            self.finish(self.window.ending if "limit" in str(self.window.ending) else "stopped")

    def _end(self) -> None:
        self.before_finishing.clear()
        while self.ending == "ended" and not (self.window.ending and not self.window.events):
            for event in list(self.window.events):
                if event.kind == "tensor":
                    self._write_counts()
                    self.part("a trains on", event, ())
                self.window.take(event)
                self.unpaired_steps += event.kind == "step"
            self.window.drop_calls(lambda call: True)
            self.window.read()
        self._write_counts()
        if self.ending == self.window.ending == "ended":
            self._compare_last_weights()

    def _compare_last_weights(self) -> None:
        """No call shows what a script does to a weight after it has last used it, as just before saving."""
        own = self.last_weights()
        for tensor, (stepped, twin, site) in self._stepped.items():
            in_a, in_b = self.window.last_weights.get(twin["tensor"]), own.get(tensor)
            if any(last is not None and last.size != stepped.size for last in (in_a, in_b)):
                self.part("unread", twin, site, tensor=tensor)
            kind = "unread" if in_a is None or in_b is None else "last weights"
            a = stepped if in_a is None else self._in_own_layout(tensor, in_a, stepped)
            b = stepped if in_b is None else in_b.reshape(stepped.shape)
            if not is_close(b, a, self._tolerance):
                self.part(kind, twin, site, tensor=tensor, values=_furthest_apart(a, b))

    def _write_counts(self) -> None:
        self.write(
            "followed",
            updates=self.updates,
            steps=self.training_steps,
            unpaired_steps=self.unpaired_steps + self.window.skipped,
            other_gradients=self._other_gradients,
            terminations=self._terminations,
        )

    def _inputs(
        self, index: int, table: Array, row_shape: tuple[int, ...], state: Sequence[Array]
    ) -> Sequence[Array | None]:
        self._begun[index] = self._partners.input(table, state)
        return [None] * (1 + len(state))

    def kernel(self, index: int, weights: dict[str, Array]) -> Array:
        return self._partners.start_of(weights).get("kernel", weights["kernel"])

    def _outputs(
        self, index: int, table: Array, state: Sequence[Array], call: LayerCall
    ) -> Sequence[Array | None]:
        return self._partners.outputs(self._begun.pop(index), table, state, call, self.is_evaluating)

    def _twin(self, tensor: int) -> Message | None:
        twin = self.plan["tensors"].get(str(tensor), [None])[0]
        return self.window.find(
            lambda event: event.kind == "tensor" and event["tensor"] == twin,
            lambda: self.window.is_ahead(False),
        )

    def _unpaired_tensor(self) -> Message | None:
        """Returns a's waiting step of a tensor that it did not train in the recorded updates."""
        paired = {twin for twin, _ in self.plan["tensors"].values()}
        steps = (event for event in self.window.events if event.kind == "tensor")
        return next((step for step in steps if step["tensor"] not in paired), None)

    def _in_own_layout(self, tensor: int, values: Array, like: Array) -> Array:
        order = self.plan["tensors"][str(tensor)][1]
        return (values if order is None else values[self.plan["orders"][order]]).reshape(like.shape)

    def _of_twins(self, tensors: Sequence[int], position: int, like: Sequence[Array]) -> list[Array] | None:
        twins = [twin for tensor in tensors if (twin := self._twin(tensor))]
        if len(twins) < len(tensors):
            return None
        return list(map(self._in_own_layout, tensors, (twin.arrays[position] for twin in twins), like))

    def begin_step(self, gradients: Sequence[Array]) -> tuple[int, Sequence[Array | None]]:
        """A gradient becomes a's where only rounding and one factor, as of a clip, set them apart."""
        step = self.count("step")
        first = self.plan["first_steps"].get(str(step))
        known = self._optimisers[tuple(gradient.shape for gradient in gradients)]
        # In JAX only the end of a step shows whose it is, so the optimiser whose turn it is goes first.
        expected = None
        for tensors in [first] if first else sorted(known, key=lambda own: (self.trained.steps[own[0]], own)):
            if (expected := self._of_twins(tensors, 0, gradients)) and (
                scaled := self._scaled(gradients, expected)
            ):
                self._other_gradients += scaled is not expected
                return step, scaled
        if expected is None:
            self.stop_if_a_was_stopped()
        # At its first step, a layer that is not dense has passed the gradient on through b's own weights.
        if first and expected:
            self._other_gradients += self.plan["is_dense"]
            return step, expected
        self._other_gradients += 1
        self._gradients[step] = [np.copy(gradient) for gradient in gradients]
        return step, [None] * len(gradients)

    def _scaled(self, own: Sequence[Array], expected: list[Array]) -> list[Array] | None:
        def agree(arrays: Sequence[Array]) -> bool:
            floor = (
                max(map(largest, arrays)) / 10
            )  # a small tensor's gradient may be what is left of large terms
            return all(is_close(*pair, self._tolerance, floor) for pair in zip(own, arrays, strict=True))

        if agree(expected):
            return expected
        norms = [
            sum(float(np.square(array, dtype=float).sum()) for array in arrays) for arrays in (own, expected)
        ]
        scaled = [array * (norms[0] / (norms[1] or 1)) ** 0.5 for array in expected]
        return scaled if agree(scaled) else None

    def weights_before(self, step: int, weights: Sequence[Array]) -> Sequence[Array | None]:
        first = self.plan["first_steps"].get(str(step))
        return (first and weights and self._of_twins(first, 2, weights)) or [None] * len(weights)

    def end_step(
        self,
        step: int,
        old: Sequence[Array],
        new: Sequence[Array],
        identities: Sequence[object] | None,
        site: Site,
        made_at: Site,
    ) -> Sequence[Array | None]:
        tensors, gradients = self.trained.step(old, new, identities), self._gradients.pop(step, None)
        self._optimisers[tuple(after.shape for after in new)].add(tuple(tensors))
        twins, swapped = [], []
        for position, (tensor, before, after) in enumerate(zip(tensors, old, new, strict=True)):
            if (twin := self._twin(tensor)) is None:
                if str(tensor) not in self.plan["tensors"] and (new_in_a := self._unpaired_tensor()):
                    self.part("unpaired", new_in_a, site)
                self.stop_if_a_was_stopped()
                kind = "b trains on" if self.window.ending else "only b updates"
                self.part(kind, next(iter(self.window.events), None), site, tensor=tensor)
            expected = self._in_own_layout(tensor, twin.arrays[1], after)
            if (
                not np.isfinite(twin["move"])
                or not largest(after - expected) <= 3 * self._tolerance * twin["move"]
            ):
                self._look_closer(tensor, twin, before, after, gradients and gradients[position], site)
            twins.append(twin)
            swapped.append(expected)
            self._stepped[tensor] = expected, twin, site
        for twin in twins:
            self.window.take(twin)
            self.updates = max(self.updates, twin["update"])
        if not any(
            event.kind == "tensor" and event["update"] <= self.updates for event in self.window.events
        ):
            self._agreed()
        self.window.drop_calls(lambda call: call["update"] < self.updates - 1)
        calls = [call["index"] for calls in self.window.calls.values() for call in calls]
        self._first_call = min(calls, default=self._first_call)
        self.report_progress()
        return swapped

    def _look_closer(
        self, tensor: int, twin: Message, old: Array, new: Array, gradient: Any, site: Site
    ) -> None:
        """Parts, unless it is only the last digits of the weights that differ."""
        expected = self._in_own_layout(tensor, twin.arrays[1], new)
        broken = [not np.isfinite(twin["move"]), not np.isfinite(new).all()]
        if any(broken):
            self.part("non-finite", twin, site, tensor=tensor, values=broken)
        if not differing(new, expected, self._tolerance, "new", old, twin["move"]).any():
            return
        if isinstance(gradient, np.ndarray):
            values = _furthest_apart(self._in_own_layout(tensor, twin.arrays[0], gradient), gradient)
            self._part_at_its_origin("gradient", twin, site, tensor=tensor, values=values)
        is_permuted = self.plan["tensors"][str(tensor)][1] is not None
        if (
            self.trained.steps[tensor] > 1
            and not is_permuted
            and not is_close(sketch(old), twin.arrays[2], self._tolerance / 10)
        ):
            self.part(
                "between steps",
                twin,
                site,
                tensor=tensor,
                values=_furthest_apart(twin.arrays[2], sketch(old)),
            )
        moves = expected - old, new - old
        factor = float(np.vdot(*moves) / (np.vdot(moves[0], moves[0]) or 1))
        rounding = 4 * float(np.finfo(new.dtype).eps) * largest(new) * (1 + abs(factor))
        is_common = (
            largest(factor * moves[0] - moves[1]) <= 10 * self._tolerance * largest(moves[1]) + rounding
        )
        self.part(
            "step",
            twin,
            site,
            tensor=tensor,
            values=_furthest_apart(*moves),
            factor=factor if is_common else None,
        )

    def feed_for(self, index: int, slot: int) -> Feed:
        return _StreamedFeed(self, index)

    def acted(self, env: Episodes, action: Array) -> None:
        self._action = action

    def was_stepped(self, env: Episodes, step: FedStep) -> None:
        self.training_steps += self.slot(env.index) is not None and env.index in self.compared
        self._terminations += bool(step.outcome[-2]) and env.index in self.compared
        self.compared.discard(env.index)

    def compare_action(self, step: Message) -> None:
        expected = step.arrays[0]
        self._largest_action = max(self._largest_action, largest(expected))
        if not is_close(self._action, expected, self._tolerance, self._largest_action):
            values = _furthest_apart(expected, self._action) if expected.shape == self._action.shape else None
            self._part_at_its_origin("action", step, here(), values=values, evaluating=step["slot"] is None)
        self.window.pass_step(step)
        self._agreed()

    def deviated(self, **fields: Any) -> None:
        self.part("environment", None, values=[fields["expected"], fields["own"]], column=fields["wrong"][0])

    def _drawn(self, index: int, values: Array, details: dict[str, Any]) -> Array:
        """The scripts may lay out their environments' steps, or their noise, in different orders."""
        shape = self.plan["transposed"].get(details["kind"])
        return values.reshape(shape).T.ravel() if shape and values.size % max(shape) == 0 else values


class _StreamedFeed:
    """An environment that trains plays a's in the same slot. Another plays a's evaluation, if that is due."""

    def __init__(self, follower: Follower, index: int) -> None:
        self._follower, self._window = follower, follower.window
        self._index, self._slot = index, follower.slot(index)
        self._twin: int | None = None  # the environment of a whose episode it plays

    def fits(self, sizes: tuple[int, int]) -> bool:
        return True

    def _next(self, twin: int | None) -> Message | None:
        def is_wanted(event: Message) -> bool:
            if event.kind == "tensor" or event["slot"] != self._slot:
                return False
            return (
                event.kind == "reset"
                if twin is None and self._slot is None
                else twin in (None, event["environment"])
            )

        found = self._window.find(is_wanted, lambda: self._slot is None and self._window.is_ahead(False))
        if found is None:
            self._follower.stop_if_a_was_stopped()
        return found

    def reset(self, episode: int, asked: int | None) -> FedReset | None:
        follower, event = self._follower, self._next(None)
        repeats, self._twin = (
            follower.repeats_its_seed(self._index, asked),
            event["environment"] if event else None,
        )
        if event is None:
            return None
        if event.kind != "reset":
            follower.part("only b resets", event)
        if repeats != event["repeats"] and self._slot is not None:
            follower.part("seeds", event, values=[event["repeats"], repeats])
        self._window.take(event)
        return FedReset(event["seed"], event.arrays[0])

    def step(self, episode: int, time: int) -> FedStep | None:
        follower, event = self._follower, None if self._twin is None else self._next(self._twin)
        if event and self._slot is not None:
            if event.kind == "reset":
                follower.part("only a resets", event)
            for earlier in self._window.events[: self._window.events.index(event)]:
                if earlier.kind == "tensor":
                    follower.part("only a updates", earlier)
        if event is None or event.kind == "reset":
            self._twin = None
            follower.unpaired_steps += 1
            return None
        follower.compare_action(event)
        follower.compared.add(self._index)
        return FedStep(event.arrays[0], event["dtype"], event.arrays[1])


def _furthest_apart(a: Array, b: Array) -> list[float]:
    at = np.nan_to_num(np.abs(a - b), nan=np.inf).argmax()
    return [float(np.ravel(values)[at]) for values in (a, b)]
