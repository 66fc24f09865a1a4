"""How a script chooses its actions: each step of an environment, with the calls and draws that led to it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Literal

import numpy as np
from scipy.special import softmax

from rlparity.explain.fits import least_squares
from rlparity.formulas.actions.gaussian import Samples
from rlparity.formulas.actions.links import Actions
from rlparity.probe.sites import Site
from rlparity.probe.storage import Array
from rlparity.tracing.trace import Call, Draw, Environment, load
from rlparity.training.layers import NEAR, Layer
from rlparity.training.passes import Model
from rlparity.training.updates import Line, Versions, lines_of

Order = Literal["C", "F"]  # in which a draw fills the noise of several actions: by rows, or by columns

MOST_FITTED = 600  # steps, from the start and from the end


class DiscreteRule(StrEnum):
    GREEDY = "the largest output"
    SOFTMAX = "a draw from the softmax of the outputs"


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

    def output(self, layer: Layer) -> Array:
        return np.asarray(load(self.calls[layer].output)[min(self.row, self.calls[layer].rows - 1)], float)


class Acting:
    def __init__(self, model: Model, environments: Sequence[Environment]) -> None:
        self._model, self.environment, self._count = model, environments[0], len(environments)
        trace = model.timeline.trace
        calls, draws = defaultdict(list), defaultdict(list)
        # Before the first reset, a script calls its networks and draws numbers only to set itself up.
        started = min(env.resets[0].order for env in environments)
        for call in model.timeline.acting_calls:
            if call.order > started:
                calls[call.tick].append(call)
        ends = {step.tick: step.order for step in trace.steps}
        for draw in trace.draws:
            if draw.kind != "dropout" and draw.order > ends.get(draw.tick, started):
                draws[draw.tick].append(draw)
        self._layer_at: dict[Line, Layer | None] = {}
        # From the end, by when networks that started equal can be told apart.
        groups = {tick: self._layers(own) for tick, own in reversed(calls.items())}
        self.choices: list[Choice] = []
        for slot, env in enumerate(environments):
            steps = env.steps[: env.steps["by_script"].sum()]
            follows = np.diff(steps["episode"], prepend=-1) == 0
            for tick, site, action, following in zip(
                steps["tick"].tolist(), steps["site"], steps["action"], follows, strict=True
            ):
                # A vector environment's actions are all chosen before its first slot steps.
                start = next(
                    (t for t in range(tick, tick - slot, -1) if t in calls or t in draws), tick - slot
                )
                own, last = (
                    draws.get(start, []),
                    {layer: made[-1] for layer, made in groups.get(start, {}).items()},
                )
                row = slot if any(call.rows == self._count for call in last.values()) else tick - start
                self.choices.append(
                    Choice(
                        tick, trace.sites[site], action, following, row, last, own, self._source(action, own)
                    )
                )
        self.choices.sort(key=lambda choice: choice.tick)
        # Calls that choose no action, as for the value of a last observation, by the steps before them.
        self.asides: dict[int, dict[Layer, list[Call]]] = {}
        chosen = {call for choice in self.choices for call in choice.calls.values()}
        ticks = [*(choice.tick for choice in self.choices), self.choices[-1].tick + 1] if self.choices else []
        for clock, tick in enumerate(ticks):
            left = {
                layer: [call for call in made if call not in chosen]
                for layer, made in groups.get(tick, {}).items()
            }
            if any(left.values()):
                self.asides[clock] = left

    def _layers(self, calls: Sequence[Call]) -> dict[Layer, list[Call]]:
        found: dict[Layer, list[Call]] = {}
        for line, call in zip(lines_of(calls), calls, strict=True):
            if self._layer_at.get(line) is None:
                alike = [layer for layer in self._model.layers if layer.design.form == call.design.form]
                # Two networks may start with an equal layer, so the one whose first layer was called counts.
                alike.sort(
                    key=lambda layer: (
                        any(parent not in found for parent, _ in layer.parents),
                        layer.distance(call),
                        layer.first_call.identity != call.identity,
                        layer in found,
                    )
                )
                self._layer_at[line] = alike[0] if alike and alike[0].distance(call) < 4 * NEAR else None
            if layer := self._layer_at[line]:
                found.setdefault(layer, []).append(call)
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

    @cached_property
    def head(self) -> Layer | None:
        """The layer whose outputs become the action. Others of its size may give a deviation or a value."""
        size = self.environment.choices or self.environment.sizes[0]
        called = Counter(layer for choice in self.choices for layer in choice.calls)
        heads = [layer for layer in called if layer in layer.network.heads]
        merged = [layer for layer in heads if layer.shape[1] == 2 * size and not self.environment.choices]
        heads = [layer for layer in heads if layer.shape[1] == size] + merged
        if len(heads) < 2 or self.environment.choices:
            return next(iter(heads), None)
        # A critic that is called once in a rollout would fit those few actions by chance.
        most = max(called[head] for head in heads)
        return min((head for head in heads if 2 * called[head] > most), key=self._unexplained)

    def _unexplained(self, head: Layer) -> float:
        """The share of the actions' variance that a head's outputs and the noise leave open."""
        choices = _some([one for one in self.choices if head in one.calls and not one.random_draw])
        if not choices:
            return np.inf
        action = np.array([choice.action for choice in choices])
        output = np.array([choice.output(head)[: action.shape[1]] for choice in choices])
        noise = self._noises(choices).get("normal", 0 * output)
        columns = np.column_stack([part.ravel() for part in (output, np.tanh(output), noise, 1 + 0 * noise)])
        rest = action.ravel() - columns @ least_squares(columns.T, action.ravel())
        return float(np.nan_to_num(rest.var() / (action.var() or 1), nan=np.inf))

    def outputs(self, choice: Choice) -> Array | None:
        is_there = self.head and self.head in choice.calls and choice.row < choice.calls[self.head].rows
        return choice.output(self.head) if self.head and is_there else None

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

    @cached_property
    def _sample(self) -> list[tuple[Choice, Array]]:
        return [(one, outputs) for one in _some(self.by_policy) if (outputs := self.outputs(one)) is not None]

    def _noises(self, choices: Sequence[Choice], order: Order = "C") -> dict[str, Array]:
        shape = (len(choices), choices[0].action.size)
        noises: dict[str, Array] = defaultdict(lambda: np.zeros(shape))
        for position, choice in enumerate(choices):
            for name, values in noise_candidates(choice.draws, (self._count, shape[1]), order).items():
                noises[name][position] = values[choice.row]
        return dict(noises)

    def noise(self) -> Array:
        """Returns the normal draw of each action, or NaN where it has none."""
        shape = self._count, self.environment.sizes[0]
        drawn = [
            noise_candidates(one.draws, shape).get("normal", np.full(shape, np.nan)) for one in self.choices
        ]
        return np.array([own[one.row] for own, one in zip(drawn, self.choices, strict=True)])

    def actions(self) -> Actions | None:
        if not self._sample or self.environment.choices is not None:
            return None
        choices, outputs = zip(*self._sample, strict=True)
        ticks = np.array([choice.tick for choice in choices])
        follows = (np.diff(ticks, prepend=-9) == self._count) & [choice.follows for choice in choices]
        action = np.array([choice.action for choice in choices])
        return Actions(np.array(outputs)[:, : action.shape[1]], action, self._noises(choices), follows)

    def samples(self, order: Order, choices: Sequence[Choice] | None = None) -> Samples | None:
        """What a Gaussian policy made its actions of."""
        choices = [choice for choice, _ in self._sample] if choices is None else choices
        if not choices or self.head is None or self.environment.choices is not None:
            return None
        if not all(self.head in choice.calls for choice in choices):
            return None
        action = np.array([choice.action for choice in choices])
        parts = [mean_and_spread(self.head, choice.calls, action.shape[1]) for choice in choices]
        output, spread = (
            np.array([part[n][choice.row] for part, choice in zip(parts, choices, strict=True)])
            for n in (0, 1)
        )
        noise = self._noises(choices, order).get("normal")
        return None if noise is None else Samples(output, spread, noise, action)

    @cached_property
    def discrete_rule(self) -> DiscreteRule | None:
        """How a discrete action follows from the outputs, unless it is drawn outright."""

        def uniform(choice: Choice, size: int) -> Array:
            draws = [one for one in choice.draws if one.kind == "uniform" and one.size == self._count * size]
            return (
                np.reshape(np.asarray(draws[-1].values), (-1, size))[choice.row]
                if draws
                else np.full(size, np.nan)
            )

        def by_one_draw(choice: Choice, outputs: Array) -> bool:
            edges, action = np.r_[0, np.cumsum(softmax(outputs))], int(choice.action[0])
            return bool(edges[action] - 1e-5 <= uniform(choice, 1)[0] <= edges[action + 1] + 1e-5)

        def by_gumbel(choice: Choice, outputs: Array) -> bool:
            scores = outputs - np.log(-np.log(uniform(choice, outputs.size).clip(1e-30)))
            return bool(scores[int(choice.action[0])] >= scores.max() - 1e-4)

        rules: list[tuple[DiscreteRule, Callable[[Choice, Array], bool]]] = [
            (DiscreteRule.GREEDY, lambda choice, outputs: int(outputs.argmax()) == choice.action[0]),
            (DiscreteRule.SOFTMAX, by_one_draw),
            (DiscreteRule.SOFTMAX, by_gumbel),
        ]
        holding = (name for name, holds in rules if all(holds(*pair) for pair in self._sample))
        return next(holding, None) if self._sample and self.environment.choices else None


def _some(choices: Sequence[Choice]) -> list[Choice]:
    """The first ones, the last ones and those that were provoked."""
    provoked = [choice for choice in choices if any(call.provoked for call in choice.calls.values())]
    chosen = {*choices[: MOST_FITTED // 2], *choices[-MOST_FITTED // 2 :], *provoked}
    return sorted(chosen, key=lambda choice: (choice.row, choice.tick))


def spread_head(head: Layer) -> Layer | None:
    """The head beside a mean's that gives its deviation."""
    others = [one for one in head.network.heads if one is not head and one.shape[1] == head.shape[1]]
    return others[0] if others and not spread_parameter(head) else None


def spread_parameter(head: Layer) -> Versions | None:
    return next((tensor for tensor in head.network.parameters if tensor.size in (1, head.shape[1])), None)


def mean_and_spread(head: Layer, calls: Mapping[Layer, Call], size: int) -> tuple[Array, Array]:
    """What a Gaussian policy makes its mean and its deviation of. The second is zero if it is not learnt."""
    output = load(calls[head].output).astype(float)
    if output.shape[1] == 2 * size:
        return output[:, :size], output[:, size:]
    if parameter := spread_parameter(head):
        return output, np.broadcast_to(parameter.at(calls[head].order), output.shape)
    other = spread_head(head)
    return output, load(calls[other].output).astype(float) if other and other in calls else 0 * output


def noise_candidates(draws: Sequence[Draw], shape: tuple[int, int], order: Order = "C") -> dict[str, Array]:
    """The ways in which some draws could be spread over actions of `shape`."""
    found: dict[str, Array] = {}
    for kind in ("normal", "uniform"):
        values = [draw.values for draw in draws if draw.kind == kind and draw.values is not None]
        singles = [part for part in values if part.size == 1]
        for part in [np.concatenate(singles), *values] if len(singles) > 1 else values:
            spreads = {"": shape, "/rows": (1, shape[1]), "/dimensions": (shape[0], 1), "/all": (1, 1)}
            shared = next(
                (shared for shared, spread in spreads.items() if part.size == spread[0] * spread[1]), None
            )
            if shared is not None:
                centred = part if kind == "normal" else 2 * part - 1
                found[kind + shared] = np.broadcast_to(centred.reshape(spreads[shared], order=order), shape)
    return found
