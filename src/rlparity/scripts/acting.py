"""How a script chooses its actions: each step of an environment, with the calls and draws that led to it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rlparity.explain.links import Actions
from rlparity.scripts.layers import NEAR, Layer
from rlparity.scripts.passes import Model
from rlparity.scripts.probe.sites import Site
from rlparity.scripts.probe.storage import Array
from rlparity.scripts.trace import Call, Draw, Environment, load
from rlparity.scripts.updates import Line, lines_of

MOST_FITTED = 600  # steps, from the start and from the end


@dataclass(frozen=True, eq=False)
class Choice:
    tick: int
    site: Site  # of the step
    action: Array
    follows: bool  # a step of the same episode
    row: int  # among the environments that are stepped together
    calls: dict[Layer, Call]
    draws: Sequence[Draw]
    random_draw: Draw | None  # that gave the action, if it was drawn outright


class Acting:
    def __init__(self, model: Model, environments: Sequence[Environment]) -> None:
        self._model, self.environment, self._count = model, environments[0], len(environments)
        trace = model.timeline.trace
        calls, draws = defaultdict(list), defaultdict(list)
        for call in model.timeline.acting_calls:
            calls[call.tick].append(call)
        ends = {step.tick: step.order for step in trace.steps}
        for draw in trace.draws:
            if draw.order > ends.get(draw.tick, -1):
                draws[draw.tick].append(draw)
        self._layer_at: dict[Line, Layer | None] = {}
        self._calls = calls
        self.choices: list[Choice] = []
        for slot, env in enumerate(environments):
            steps = env.steps[env.steps["by_script"]]
            follows = np.diff(steps["episode"], prepend=-1) == 0
            for tick, site, action, following in zip(
                steps["tick"].tolist(), steps["site"], steps["action"], follows, strict=True
            ):
                # A vector environment's actions are all chosen before its first slot steps.
                start = tick if tick in calls or tick in draws else tick - slot
                own = draws.get(start, [])
                self.choices.append(
                    Choice(
                        tick,
                        trace.sites[site],
                        action,
                        following,
                        tick - start,
                        self._layers(calls.get(start, [])),
                        own,
                        self._source(action, own),
                    )
                )
        self.choices.sort(key=lambda choice: choice.tick)

    def _layers(self, calls: Sequence[Call]) -> dict[Layer, Call]:
        found = {}
        for line, call in zip(lines_of(calls), calls, strict=True):
            if self._layer_at.get(line) is None:
                alike = [layer for layer in self._model.layers if layer.shape == call.shape]
                # Two networks may start with an equal layer, so the one whose first layer was called counts.
                alike.sort(
                    key=lambda layer: (
                        any(parent not in found for parent, _ in layer.parents),
                        layer.distance(call),
                    )
                )
                self._layer_at[line] = alike[0] if alike and alike[0].distance(call) < 4 * NEAR else None
            if layer := self._layer_at[line]:
                found[layer] = call
        return found

    def _source(self, action: Array, draws: Sequence[Draw]) -> Draw | None:
        env = self.environment
        for draw in reversed(draws):
            if draw.values is None or draw.kind not in ("integer", "uniform"):
                continue
            if env.choices is not None:
                if draw.span == env.choices and int(action[0]) in (draw.values * draw.span).astype(int):
                    return draw
            elif draw.size % action.size == 0:
                rows, low, high = draw.values.reshape(-1, action.size), np.array(env.low), np.array(env.high)
                with np.errstate(invalid="ignore"):
                    if (np.abs(low + (high - low) * rows - action) <= 1e-5 * (high - low)).all(axis=1).any():
                        return draw
        return None

    def outputs(self, choice: Choice) -> Array | None:
        """Of the network whose outputs are one for each action. A dueling network's value does not matter."""
        size = self.environment.choices or choice.action.size
        heads = [
            call
            for layer, call in choice.calls.items()
            if layer in layer.network.heads and call.shape[1] == size
        ]
        return (
            load(heads[0].output)[choice.row].astype(float) if heads and choice.row < heads[0].rows else None
        )

    def is_random(self, choice: Choice) -> bool:
        if choice.random_draw is None or self.environment.choices is None:
            return choice.random_draw is not None or not choice.calls
        outputs = self.outputs(choice)
        return outputs is None or int(outputs.argmax()) != choice.action[0]

    @cached_property
    def random(self) -> Array:
        return np.array([self.is_random(choice) for choice in self.choices])

    @cached_property
    def warm_up(self) -> int:
        """The first steps, in which nothing decides whether the action is random: it always is."""
        for count, choice in enumerate(self.choices):
            deciding = [
                draw
                for draw in choice.draws
                if draw.kind == "uniform" and draw.size <= self._count and draw is not choice.random_draw
            ]
            is_action = self.environment.choices is None and choice.action.size == 1
            if not self.random[count] or (
                count >= self._count and len(deciding) > is_action * (self._count - 1)
            ):
                return count if count > self._count else 0
        return len(self.choices)

    @cached_property
    def by_policy(self) -> list[Choice]:
        return [choice for choice, random in zip(self.choices, self.random, strict=True) if not random]

    def _sample(self) -> list[tuple[Choice, Array]]:
        chosen = (
            self.by_policy
            if len(self.by_policy) <= MOST_FITTED
            else self.by_policy[: MOST_FITTED // 2] + self.by_policy[-MOST_FITTED // 2 :]
        )
        provoked = [
            choice for choice in self.by_policy if any(call.provoked for call in choice.calls.values())
        ]
        chosen = sorted({*chosen, *provoked}, key=lambda choice: (choice.row, choice.tick))
        return [(choice, outputs) for choice in chosen if (outputs := self.outputs(choice)) is not None]

    def actions(self) -> Actions | None:
        sample = self._sample()
        if not sample or self.environment.choices is not None:
            return None
        choices, outputs = zip(*sample, strict=True)
        shape = (len(choices), choices[0].action.size)
        noises: dict[str, Array] = defaultdict(lambda: np.zeros(shape))
        for position, choice in enumerate(choices):
            for name, values in noise_candidates(choice.draws, (self._count, shape[1])).items():
                noises[name][position] = values[choice.row]
        ticks = np.array([choice.tick for choice in choices])
        follows = (np.diff(ticks, prepend=-9) == self._count) & [choice.follows for choice in choices]
        return Actions(
            np.array(outputs), np.array([choice.action for choice in choices]), dict(noises), follows
        )

    def is_greedy(self) -> bool:
        """Whether a discrete action that is not drawn outright is the one with the largest output."""
        sample = self._sample()
        return bool(sample) and all(int(outputs.argmax()) == choice.action[0] for choice, outputs in sample)


def noise_candidates(draws: Sequence[Draw], shape: tuple[int, int]) -> dict[str, Array]:
    """The ways in which some draws could be spread over actions of `shape`."""
    found: dict[str, Array] = {}
    for kind in ("normal", "uniform"):
        values = [draw.values for draw in draws if draw.kind == kind and draw.values is not None]
        singles = [part for part in values if part.size == 1]
        for part in [np.concatenate(singles), *values] if len(singles) > 1 else values:
            spreads = {
                "": shape,
                ", the same for all rows": (1, shape[1]),
                ", the same for all of an action's dimensions": (shape[0], 1),
                ", one value for all": (1, 1),
            }
            text = next(
                (text for text, spread in spreads.items() if part.size == spread[0] * spread[1]), None
            )
            if text is not None:
                centred = part if kind == "normal" else 2 * part - 1
                found[kind + text] = np.broadcast_to(centred.reshape(spreads[text]), shape)
    return found
