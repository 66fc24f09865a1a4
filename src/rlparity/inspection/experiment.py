"""Runs a script once more on its own record, with some rewards and next values changed, for any loss.

Every other output of a layer is the record's. So a gradient differs only if it depends on what was changed.
Of three episodes in turn, the middle one gets other rewards, and the other two get other next values.
"""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile

import numpy as np
from scipy.special import softmax

from rlparity.formulas import audit
from rlparity.formulas.measured import Measured
from rlparity.inspection.sampling import horizon
from rlparity.probe.storage import Array, Stored, Writer
from rlparity.tracing.runner import Runner
from rlparity.tracing.trace import Call, Mismatch, load
from rlparity.training.layers import NEAR, Layer
from rlparity.training.passes import Pass, Use, same_rows

CHANGE = 300.0  # times the largest reward, so that it outweighs all else
CHANGED_REWARDS, CHANGED_VALUE = (1, 2), 3  # times within an episode
ROWS = ("update", "steps", "old_push", "new_push", "next_sign")


@dataclass(frozen=True)
class Response:
    """How the rows of one head answered. A row's push is how hard the loss raises what the row chose."""

    head: Layer
    first_pass: Pass
    update: Array
    steps: Array
    old_push: Array
    new_push: Array
    next_sign: Array  # of the change to the value of the observation that its target ends on

    @property
    def next_value(self) -> Array:
        """Says for each row whether that value was changed."""
        return np.asarray(self.next_sign != 0)


@dataclass(frozen=True)
class Changes:
    signs: dict[Call, Array]  # for each row of a call's output
    next_values: dict[int, Array]  # for each row of an update, the sign that this gives its next value


class Experiment:
    """Its arrays have an entry for each step of the environments."""

    def __init__(self, runner: Runner, side: Measured) -> None:
        self.side, self._runner, experience = side, runner, side.experience
        self._passes = [one for one in side.model.all_passes("value") if not one.update.provoked]
        self._size = CHANGE * (np.abs(experience.reward).max() or 1)
        turn = experience.episode % 3
        # This is the sign of each reward's change. It is turned, since a script may clip its rewards.
        self.rewards = np.where(experience.reward > 0, -1, 1) * (
            (turn == 1) & np.isin(experience.time, CHANGED_REWARDS)
        )
        # No changed reward can reach these steps in a sound script.
        self.controls = (turn == 1) & (experience.time > max(CHANGED_REWARDS))
        # An n-step target ends on a later step than its row's own.
        last = experience.ahead((horizon(side) or 1) - 1)
        self.terminal = experience.terminated[last]
        self.limited = experience.truncated[last] & ~self.terminal
        chosen = (turn != 1) | (self.controls & (self.terminal | self.limited))
        changes = _on_policy(side) if side.on_policy else _in_td_targets(side, self._passes, chosen)
        # After these steps, the value of the next episode's first observation is changed.
        self.starts = experience.is_last & (turn == 2) & bool(side.on_policy and changes.signs)
        # Before a late record begins, the script must train as it did.
        self.responses = self._replay(self.rewards * (not side.run.job.late), changes)

    @property
    def was_cut_short(self) -> bool:
        return all(one.update.max(initial=0) < self._passes[-1].update.number for one in self.responses)

    def repeat_for(self, steps: Array) -> None:
        """Changes only these steps' next values. Priorities then stay as they were, until a row responds."""
        more = self._replay(0 * self.rewards, _in_td_targets(self.side, self._passes, steps))
        self.responses = [
            dataclasses.replace(
                old, **{name: np.r_[getattr(old, name), getattr(new, name)[new.next_value]] for name in ROWS}
            )
            for old in self.responses
            for new in more
            if new.head is old.head
        ]

    def _replay(self, rewards: Array, changes: Changes) -> list[Response]:
        side, folder, last = self.side, self._runner.new_folder(), self._passes[-1].update.steps[-1]
        writer, expected = Writer(folder), dict(_record(side, last.order))
        for call, signs in changes.signs.items():
            # Each entry gets a size of its own, as a softmax would undo a common one.
            sizes = np.random.default_rng(abs(call.index)).uniform(0.5, 1.5, (call.rows, call.shape[1]))
            changed = (load(call.output) + signs[:, None] * self._size * sizes).astype(
                load(call.output).dtype
            )
            for member, rows in call.parts():
                if member.order < last.order:
                    expected[f"call {member.index}/output"] = writer.store(changed[rows])
        writer.close()
        feeds = {str(env.index): env.as_feed() for env in side.trace.environments}
        by_tick = np.zeros(side.experience.tick.max() + 1)
        by_tick[side.experience.tick] = self._size * rewards
        for env in side.timeline.training:
            steps = env.steps[env.steps["by_script"]]
            steps["ending"][:, 0] += by_tick[steps["tick"]]
            steps.tofile(file := folder / f"steps{env.index}.bin")
            feeds[str(env.index)]["file"] = str(file)
        job = dataclasses.replace(
            side.run.job,
            watch=False,
            feeds=feeds,
            expected=expected,
            last_tick=last.tick,
            last_step=last.index,
        )
        trace = self._runner.run(side.run.command, job, "experimenting").trace
        found = {(one.place, one.field): one for one in trace.mismatches}
        # A script that samples by priorities takes other rows as soon as its errors are other ones.
        passes = [
            *takewhile(lambda one: (f"call {one.uses[0].call.index}", "input") not in found, self._passes)
        ]
        heads = [] if trace.unseen else _heads(side, passes)
        return [*filter(None, (_response(side, head, passes, found, changes.next_values) for head in heads))]


def _record(side: Measured, last: int) -> Iterator[tuple[str, Stored]]:
    for call in side.trace.calls:
        if call.order < last and call.input and call.output:
            yield from ((f"call {call.index}/input", call.input), (f"call {call.index}/output", call.output))
            for n, gradient in enumerate(one for one in call.gradients if one.order < last):
                yield f"call {call.index}/gradient {n}", gradient.values
    for step in (step for step in side.trace.steps if step.order <= last):
        for entry in step.tensors.values():
            if entry.new:
                yield f"step {step.index} {entry.position}/new", entry.new


def _in_td_targets(side: Measured, passes: list[Pass], chosen: Array) -> Changes:
    """Each next value is moved against its row's error, so that even a gradient that is clipped changes."""
    changes, changed = dict[Call, Array](), dict[int, Array]()
    for one in {one.update: one for one in passes}.values():
        steps, head = (
            audit.steps_of(side, one.update),
            max(one.heads or one.uses, key=lambda use: use.call.shape[1]),
        )
        if steps is None or len(steps) != one.rows:
            continue
        push = _push(side, head, steps, head.call.gradient())
        signs = np.where(push > 0, -1, 1) * (steps >= 0) * chosen[steps]
        for target in side.model.passes[one.update]:
            rows = side.batches.rows_of(target)
            # A target network may also be asked about a row's own observation, as in Munchausen's DQN.
            if target.role == "target" and not (target.feeds or rows is None or same_rows(target, one)):
                changes |= {use.call: signs[rows] for use in target.heads}
                changed[one.update.number] = signs
    return Changes(changes, changed)


def _on_policy(side: Measured) -> Changes:
    """Values are worked out at any time before an update, and so are known by the observations."""
    experience, heads = side.experience, side.on_policy.value_heads if side.on_policy else []
    turn, ended = experience.episode % 3, experience.terminated | experience.truncated
    led_to = ((turn == 2) & (experience.time == CHANGED_VALUE - 1)) | ((turn == 0) & ended)
    chosen = [
        experience.next_observation[led_to],
        experience.observation[(turn == 0) & (experience.time == 0)],
    ]
    keys = {row.tobytes() for row in np.concatenate(chosen).astype(np.float32)}
    changes, signs = {}, np.zeros(0)
    for call in (call for call in side.trace.calls if heads and call.input):
        if call.shape[0] == experience.observation.shape[1]:
            signs = np.array([row.tobytes() in keys for row in load(call.input).astype(np.float32)], float)
        is_the_head = call.design.form == heads[0].design.form and heads[0].distance(call) < NEAR
        if is_the_head and len(signs) == call.rows and signs.any():
            changes[call] = signs
    steps = {update.number: audit.steps_of(side, update) for update in side.batches.anchors}
    next_values = {number: led_to[own] for number, own in steps.items() if own is not None and changes}
    return Changes(changes, next_values)


def _heads(side: Measured, passes: list[Pass]) -> list[Layer]:
    """Of each network, these are the head that acts or is widest, and one that gives a single value."""
    heads = []
    for network in dict.fromkeys(one.network for one in passes):
        widest = max(network.heads, key=lambda layer: (layer is side.acting.head, layer.shape[1]))
        heads += [
            widest,
            *[layer for layer in network.heads if layer.shape[1] == 1 and layer is not widest][:1],
        ]
    return heads


def _response(
    side: Measured,
    head: Layer,
    passes: list[Pass],
    found: dict[tuple[str, str], Mismatch],
    changed: dict[int, Array],
) -> Response | None:
    parts, own = (
        [],
        [(one, use) for one in passes for use in one.uses if use.layer is head and use.call.gradients],
    )
    for one, use in own:
        steps, old = audit.steps_of(side, one.update), use.call.gradient()
        if steps is None or len(steps) != one.rows:
            continue
        new = np.zeros_like(old)
        for member, rows in use.call.parts():
            for n, gradient in enumerate(member.gradients):
                mismatch = found.get((f"call {member.index}", f"gradient {n}"))
                new[rows] += (mismatch.own if mismatch else gradient.values).load()
        pushes = [_push(side, use, steps, gradient) for gradient in (old, new)]
        kept = (steps >= 0) & (old.any(axis=1) | new.any(axis=1)) & np.isfinite(pushes).all(axis=0)
        next_value = changed.get(one.update.number, np.zeros(one.rows, bool))
        parts.append(
            [part[kept] for part in (np.full(one.rows, one.update.number), steps, *pushes, next_value)]
        )
    return Response(head, own[0][0], *map(np.concatenate, zip(*parts, strict=True))) if parts else None


def _push(side: Measured, use: Use, steps: Array, gradient: Array) -> Array:
    choices, rows = side.experience.environment.choices, np.arange(len(steps))
    action = side.experience.action[steps]
    if choices and gradient.shape[1] % choices == 0:
        taken = action[:, 0].astype(int)
        own = gradient.reshape(len(steps), choices, -1)[rows, taken]
        if own.shape[1] == 1 and np.allclose(gradient.sum(axis=1), 0, atol=1e-4 * np.abs(gradient).max()):
            # A softmax scales each row by how unlikely its action was.
            return np.asarray(
                -own[:, 0] / (1 - softmax(load(use.call.output), axis=1)[rows, taken]).clip(0.05)
            )
    elif use.layer is side.acting.head and not choices:
        noise = side.acting.noise()[np.argsort(side.experience.by_clock)[steps]]
        return np.asarray(-(gradient[:, : noise.shape[1]] * noise).sum(axis=1) / (noise**2).sum(axis=1))
    else:
        own = gradient
    # Several entries are a distribution's atoms or quantiles, of which the later ones stand for more.
    return np.asarray(-own @ np.linspace(0.1, 1, own.shape[1] + 1)[1:])
