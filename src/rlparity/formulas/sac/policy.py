"""A policy that learns the size of its own noise, as SAC's does, and the entropy terms of its losses."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from rlparity.explain.fits import Fit
from rlparity.formulas.actions.acting import (
    Acting,
    Order,
    mean_and_spread,
    noise_candidates,
    spread_head,
    spread_parameter,
)
from rlparity.formulas.actions.gaussian import Gaussian, Samples, fit_gaussian
from rlparity.formulas.sac.entropy import (
    Alpha,
    Draws,
    Entropy,
    LogProb,
    Temperature,
    fit_actor_entropy,
    fit_temperature,
)
from rlparity.probe.storage import Array
from rlparity.tracing.trace import load
from rlparity.training.layers import Layer
from rlparity.training.passes import Model, Pass, Role, gradient_at_action, linked, uses_of
from rlparity.training.updates import Versions

SOURCES: dict[Role, str] = {
    "policy": "the actions of the actor's loss",
    "other": "actions that it draws anew",
    "target": "the next actions",
}


class StochasticPolicy:
    def __init__(self, model: Model, acting: Acting, head: Layer, precision: float) -> None:
        self._model, self.head, self._precision = model, head, precision
        self._acting, env = acting, acting.environment
        self._size, self._bounds = env.sizes[0], (np.array(env.low), np.array(env.high))
        self._fits: dict[Role, Fit[Gaussian] | None] = {}

    @property
    def learns_its_noise(self) -> bool:
        return bool(
            self.head.shape[1] == 2 * self._size or spread_head(self.head) or spread_parameter(self.head)
        )

    @cached_property
    def log_alpha(self) -> Versions | None:
        lone = [
            tensor for network in self._model.parameters for tensor in network.tensors if tensor.size == 1
        ]
        return lone[0] if len(lone) == 1 else None

    @cached_property
    def order(self) -> Order:
        def fits(order: Order) -> bool:
            return bool(self._fit(self._samples(self.passes("policy"), order) or self._acting.samples(order)))

        return "F" if self._size > 1 and not fits("C") and fits("F") else "C"

    def while_acting(self, acting: Acting) -> Fit[Gaussian] | None:
        """A few actions may reach a bound of σ too seldom to measure it, unlike the rows of the batches."""
        trained = self.into_critics("policy")
        return self._fit(acting.samples(self.order), [trained.formula] if trained else ())

    def _fit(self, samples: Samples | None, hints: Sequence[Gaussian] = ()) -> Fit[Gaussian] | None:
        return fit_gaussian(samples, self._bounds, self._precision, hints) if samples else None

    def passes(self, role: Role) -> list[Pass]:
        own = self._model.all_passes(role, self.head.network)
        return [
            one
            for one in own
            if any(use.layer is self.head for use in one.uses) and (one.feeds or role == "other")
        ]

    def _inputs(self, passes: Sequence[Pass], order: Order) -> Array | None:
        """The outputs, spreads and noise of some passes: `(3, batches, rows, dimensions)`."""
        parts = []
        for one in passes:
            output, spread = mean_and_spread(self.head, {use.layer: use.call for use in one.uses}, self._size)
            noise = noise_candidates(one.update.draws, output.shape, order).get("normal")
            if noise is None or one.rows != passes[0].rows:
                return None
            parts.append((output, spread, noise))
        return np.swapaxes(parts, 0, 1) if parts else None

    def _gradients(self, passes: Sequence[Pass]) -> list[Array]:
        """At the mean's output and, if a layer gives it, the deviation's."""
        heads = [layer for layer in (self.head, spread_head(self.head)) if layer]
        rows = [
            np.hstack([use.call.gradient() for head in heads for use in one.uses if use.layer is head])
            for one in passes
        ]
        return np.split(np.array(rows), rows[0].shape[1] // self._size, axis=-1)

    def into_critics(self, role: Role) -> Fit[Gaussian] | None:
        if role not in self._fits:
            self._fits[role] = self._fit(self._samples(self.passes(role), self.order))
        return self._fits[role]

    def _samples(self, passes: Sequence[Pass], order: Order) -> Samples | None:
        fed = [
            [use for use in uses_of(one.feeds) if any(source.layer is self.head for source, _ in use.sources)]
            for one in passes
        ]
        if (inputs := self._inputs(passes, order)) is None or not all(fed):
            return None
        output, spread, noise = inputs.reshape(3, -1, self._size)
        action = np.concatenate([linked(uses[0], self.head)[1] for uses in fed])
        trained = self.passes("policy")
        if (seen := self._inputs(trained, order)) is not None and len(
            gradients := self._gradients(trained)
        ) > 1:
            passing = gradients[1] != 0
            # Without an entropy term, saturation stops the gradient too.
            if passing[np.abs(seen[1]) < 1].all():
                return Samples(output, spread, noise, action, seen[1][passing], seen[1][~passing])
        return Samples(output, spread, noise, action)

    def draws(self, passes: Sequence[Pass]) -> Draws | None:
        fit, inputs = (
            self.into_critics("policy") or self.into_critics("target"),
            self._inputs(passes, self.order),
        )
        if fit is None or inputs is None:
            return None
        alphas: dict[str, Array] = {}
        if log_alpha := self.log_alpha:
            before = np.array([log_alpha.at(one.update.steps[0].order - 1) for one in passes])
            after = np.array([log_alpha.at(one.update.steps[-1].order) for one in passes])
            alphas = {
                Alpha.LEARNT: np.exp(before),
                Alpha.STEPPED: np.exp(after),
                Alpha.LOG: before,
            }
        low, high = self._bounds
        scale = (high - low) / 2 if np.isfinite(self._bounds).all() else np.ones(1)
        return Draws(
            fit.formula,
            inputs[0],
            inputs[1],
            inputs[2],
            scale,
            alphas | {Alpha.FIXED: np.ones((len(passes), 1))},
        )

    def actor_entropy(self, loss_weight: float) -> Fit[Entropy] | None:
        passes = [one for one in self.passes("policy") if not one.update.provoked]
        draws, upstream = self.draws(passes), [gradient_at_action(one) for one in passes]
        if draws is None or any(part is None for part in upstream):
            return None
        passed, size = np.swapaxes(np.array(upstream), 0, 1)
        return fit_actor_entropy(draws, self._gradients(passes), passed, size, loss_weight, self._precision)

    def temperature(self, log_prob: LogProb) -> Fit[Temperature] | None:
        entries = dict(self.log_alpha.steps) if self.log_alpha else {}
        steps = {
            update: entries[step]
            for update in self._model.window
            for step in update.steps
            if step in entries and not update.provoked
        }
        draws = {}
        for role, source in SOURCES.items():
            passes = {one.update: one for one in self.passes(role) if one.update in steps}
            if len(passes) == len(steps) and (found := self.draws([*passes.values()])):
                draws[source] = found
        parameter, gradient = (
            np.array([load(getattr(entry, name)).item() for entry in steps.values()])
            for name in ("old", "gradient")
        )
        return fit_temperature(parameter, gradient, draws, log_prob, self._precision)
