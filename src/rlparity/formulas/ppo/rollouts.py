"""What an on-policy script such as PPO collected, which of it went into each minibatch, and its losses."""

from collections.abc import Sequence
from enum import StrEnum
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import log_softmax

from rlparity.explain.fits import Fit, changed
from rlparity.formulas.actions.acting import Acting, mean_and_spread, spread_head, spread_parameter
from rlparity.formulas.actions.gaussian import Gaussian
from rlparity.formulas.ppo.advantages import Gae, Rollouts
from rlparity.formulas.ppo.losses import (
    SAMPLED,
    PolicyBatch,
    ReturnLoss,
    Surrogate,
    Term,
    ValueBatches,
    fit_return_loss,
    fit_surrogate,
)
from rlparity.formulas.sac.policy import StochasticPolicy
from rlparity.probe.storage import Array
from rlparity.tracing.trace import Call, load
from rlparity.training.batches import Batches
from rlparity.training.drawn_rows import Flattening, drawn_clocks
from rlparity.training.experience import Experience
from rlparity.training.layers import Layer
from rlparity.training.passes import Model, Pass
from rlparity.training.updates import Update


class MinibatchOrder(StrEnum):
    IN_ORDER = "takes its minibatches in the order of the steps"
    SHUFFLED = "shuffles its steps"
    WITH_REPLACEMENT = "samples its steps with replacement"


def _keys(rows: Array) -> Array:
    return np.array([hash(row.tobytes()) for row in np.ascontiguousarray(rows, np.float32)])


def _calls(one: Pass) -> dict[Layer, Call]:
    return {use.layer: use.call for use in one.uses}


def gae_of(fit: Fit[Any]) -> Fit[Gae]:
    return Fit(fit.formula.gae, lambda gae: fit.holds(changed(fit.formula, gae=gae)))


class OnPolicy:
    def __init__(
        self,
        model: Model,
        acting: Acting,
        experience: Experience,
        batches: Batches,
        gaussian: StochasticPolicy | None,
        precision: float,
    ) -> None:
        self._model, self._acting, self._experience, self._batches = model, acting, experience, batches
        self._gaussian, self._precision = gaussian, precision
        self._copies, self._choices = len(model.timeline.training), acting.choices[: model.window[-1].clock]
        self._ends = np.unique([update.clock for update in model.window])  # of the rollouts
        head = acting.head
        self.policy_heads = [layer for layer in (head, head and gaussian and spread_head(head)) if layer]
        heads = [
            layer for network in model.networks for layer in network.heads if layer not in self.policy_heads
        ]
        self.value_heads = [layer for layer in heads if layer.shape[1] == 1][:1]
        self.flattening: Flattening | None = None
        self.clocks = self._trace_minibatches()  # of the step in each row

    def passes(self, heads: Sequence[Layer]) -> list[Pass]:
        return [one for one in self._model.all_passes("value") if heads and heads[0] in _calls(one)]

    def _trace_minibatches(self) -> dict[Update, Array]:
        """A row is the input that the policy had while acting, unless a normaliser has moved on since."""
        passes = self.passes(self.policy_heads)
        root = passes[0].uses[0].layer if passes else None
        if root is None or not all(root in choice.calls for choice in self._choices):
            return {}
        acted = np.concatenate([_keys(load(one.calls[root].input)[one.row][None]) for one in self._choices])
        found = {}
        for one in passes:
            keys, update = _keys(load(one.uses[0].call.input)), one.update
            drawn = drawn_clocks(self._model.timeline, update, one.rows)
            start = self._ends[self._ends < update.clock].max(initial=0)
            latest = {key: start + clock for clock, key in enumerate(acted[start : update.clock].tolist())}
            batch = self._batches.batches.get(update)
            if way := next(
                (way for way, clocks in drawn.items() if np.array_equal(acted[clocks], keys)), None
            ):
                self.flattening, found[update] = way, drawn[way]
            elif len(latest) == update.clock - start and latest.keys() >= set(keys.tolist()):
                found[update] = np.array([latest[key] for key in keys.tolist()])
            elif batch and batch.traced.all():
                found[update] = np.argsort(self._experience.by_clock)[batch.steps]
        return found

    @cached_property
    def order(self) -> MinibatchOrder | None:
        """In which the first rollout's steps are trained on."""
        first = [clocks for update, clocks in self.clocks.items() if update.clock == self._ends[0]]
        if not first or len(first[0]) >= self._ends[0]:
            return None
        every = np.concatenate(first)
        if np.isin(np.diff(first[0]), (1, self._copies)).mean() > 0.5:
            return MinibatchOrder.IN_ORDER
        epoch = every[: self._ends[0] // len(first[0]) * len(first[0])]
        return MinibatchOrder.SHUFFLED if len(set(epoch)) == len(epoch) else MinibatchOrder.WITH_REPLACEMENT

    @cached_property
    def reshuffles(self) -> bool | None:
        """None if no second epoch was seen."""
        first = [clocks for update, clocks in self.clocks.items() if update.clock == self._ends[0]]
        if self.order != MinibatchOrder.SHUFFLED or sum(map(len, first[:-1])) < self._ends[0]:
            return None
        return not any(np.array_equal(first[0], later) for later in first[1:])

    @cached_property
    def rollouts(self) -> Rollouts | None:
        experience, count = self._experience, len(self._choices)
        steps, length = experience.by_clock[:count], count // self._copies
        by_slot = [env.steps["tick"][:length] for env in self._model.timeline.training]
        in_turns = {len(ticks) for ticks in by_slot} == {length} and np.array_equal(
            np.column_stack(by_slot).ravel(), experience.tick[steps]
        )
        if not (self.value_heads and in_turns):
            return None
        head, rollout = self.value_heads[0], np.searchsorted(self._ends, np.arange(count), "right")
        # A script may work its values out afterwards, in one batch.
        table = {
            (int(np.searchsorted(self._ends, one.update.clock)), key): value
            for one in self._model.all_passes("target") + self._model.all_passes("other")
            if head in _calls(one)
            for key, value in zip(
                _keys(one.batch).tolist(), load(_calls(one)[head].output)[:, 0], strict=False
            )
        }
        value, next_value = (
            np.array(
                [
                    table.get(key, np.nan)
                    for key in zip(rollout.tolist(), _keys(rows[steps]).tolist(), strict=True)
                ]
            )
            for rows in (experience.observation, experience.next_observation)
        )
        acted = [one.output(head)[0] if head in one.calls else np.nan for one in self._choices]
        value = np.where(np.isnan(value), acted, value)
        if np.isnan(value).any():
            return None
        shape = (length, self._copies)
        reward, terminated, truncated = (
            part[steps].reshape(shape)
            for part in (experience.reward, experience.terminated, experience.truncated)
        )
        values = value.reshape(shape), next_value.reshape(shape)
        data = Rollouts(reward, terminated, truncated, *values, rollout[:: self._copies])
        moved = (experience.observation != experience.next_observation).any(axis=1)[steps].reshape(shape)
        self._fill_in_next_values(data, moved)
        return data

    def _fill_in_next_values(self, data: Rollouts, moved: Array) -> None:
        """From the calls between two actions: first for time limits, and last for the end of a rollout."""
        head, limited = self.value_heads[0], data.truncated & ~data.terminated
        for clock, calls in self._acting.asides.items():
            time, outputs = (
                clock // self._copies - 1,
                [load(call.output)[:, 0] for call in calls.get(head, [])],
            )
            if not (outputs and 0 <= time < len(limited)):
                continue
            row, cut = data.next_value[time], np.flatnonzero(limited[time])
            if clock in self._ends and len(outputs[-1]) == self._copies:
                row[:] = outputs[-1]
                outputs = outputs[:-1] or outputs
            given = np.concatenate(outputs)
            if len(outputs[0]) == self._copies:
                row[cut] = outputs[0][cut]
            elif len(given) == len(cut):
                row[cut] = given
            # A call on the step's own observation, or on the next episode's first, does not give it.
            following = data.value[min(time + 1, len(limited) - 1)]
            for other, rows in ((data.value[time], moved[time]), (following, limited[time] & moved[time])):
                row[rows & np.isclose(row, other, rtol=1e-6, atol=0)] = np.nan

    @cached_property
    def surrogate(self) -> Fit[Surrogate] | None:
        if not (self.rollouts and self.policy_batches.get(SAMPLED)):
            return None
        hint = self.return_loss.formula.gae if self.return_loss else None
        return fit_surrogate(self.rollouts, self.policy_batches, self._precision, hint)

    @cached_property
    def return_loss(self) -> Fit[ReturnLoss] | None:
        passes = [one for one in self.passes(self.value_heads) if one.update in self.clocks]
        passes = [one for one in passes if one.rows == len(self.clocks[one.update]) == passes[0].rows]
        if not (passes and self.rollouts):
            return None
        calls = [_calls(one)[self.value_heads[0]] for one in passes]
        batches = ValueBatches(
            np.array([self.clocks[one.update] for one in passes]),
            np.array([load(call.output)[:, 0] for call in calls], float),
            np.array([call.gradient()[:, 0] for call in calls]),
        )
        return fit_return_loss(self.rollouts, batches, self._precision)

    @cached_property
    def advantage_fits(self) -> list[tuple[Pass, Fit[Gae]]]:
        """The loss that shows best how advantages are estimated, if any does, with its first pass."""
        if self.return_loss:
            return [(self.passes(self.value_heads)[0], gae_of(self.return_loss))]
        return [(self.passes(self.policy_heads)[0], gae_of(self.surrogate))] if self.surrogate else []

    @cached_property
    def policy_batches(self) -> dict[str, list[PolicyBatch]]:
        """For each action that the script may have stored."""
        passes = [one for one in self.passes(self.policy_heads) if one.update in self.clocks]
        if self._gaussian is None:
            return {SAMPLED: [self._categorical(one) for one in passes]}
        fit, old = (
            self._gaussian.while_acting(self._acting),
            self._acting.samples(self._gaussian.order, self._choices),
        )
        if fit is None or old is None:
            return {}
        policy, log_std = fit.formula, fit.formula.log_std(old.spread)
        drawn = policy.sample(old.output, old.spread, old.noise)
        stored = {SAMPLED: (drawn, old.noise)}
        if policy.squash == "none" and not np.allclose(drawn, old.action, atol=1e-4):
            stored["the clipped action"] = (
                old.action,
                (old.action - policy.mean(old.output)) / np.exp(log_std),
            )
            stored["the clipped action, with the log-probability of the drawn one"] = old.action, old.noise
        return {
            name: [self._normal(one, policy, action, -(noise**2) / 2 - log_std) for one in passes]
            for name, (action, noise) in stored.items()
        }

    def _categorical(self, one: Pass) -> PolicyBatch:
        clocks, head = self.clocks[one.update], self.policy_heads[0]
        choices, call = [self._choices[clock] for clock in clocks], _calls(one)[head]
        taken = np.arange(head.shape[1]) == np.array([choice.action[:1] for choice in choices])
        logits = load(call.output).astype(float)
        new, old = (
            log_softmax(logits, axis=1),
            log_softmax([choice.output(head) for choice in choices], axis=1),
        )
        chances = np.exp(new)
        entropy = -chances * (new - (chances * new).sum(axis=1, keepdims=True))
        term = Term(call.gradient(), taken - chances, np.abs(taken - chances) + 0.05, entropy)
        return PolicyBatch(
            clocks, one.update.provoked, (new - old)[taken], np.abs(logits).max(axis=1), 1, term, None
        )

    def _normal(self, one: Pass, policy: Gaussian, actions: Array, old_log_probs: Array) -> PolicyBatch:
        clocks, calls = self.clocks[one.update], _calls(one)
        action, head = actions[clocks], self.policy_heads[0]
        output, spread = mean_and_spread(head, calls, action.shape[1])
        mean, log_std, by_spread = (
            policy.mean(output),
            policy.log_std(spread),
            policy.log_std_gradient(spread),
        )
        std = np.exp(log_std)
        z, z_size = (
            (action - mean) / std,
            (np.abs(action - mean) + (np.abs(action) + np.abs(mean)) / 10) / std,
        )
        mean_gradient = policy.mean_gradient(output)
        of_mean = (
            z / std * mean_gradient,
            z_size / std * (mean_gradient + 0.05 * np.array(policy.mean_scale)),
            0 * z,
        )
        of_spread = (z**2 - 1) * by_spread, z_size**2 + 1, by_spread
        gradient = np.hstack([calls[layer].gradient() for layer in self.policy_heads])
        parts = (
            of_mean if gradient.shape == z.shape else [*map(np.hstack, zip(of_mean, of_spread, strict=True))]
        )
        parameter = None
        if (given := self._parameter_gradient(one)) is not None:
            parameter = Term(given, *(part.reshape(len(z), given.size, -1).sum(axis=2) for part in of_spread))
        log_ratio = (-(z**2) / 2 - log_std - old_log_probs[clocks]).sum(axis=1)
        size = (z_size**2 + np.abs(log_std) + 1).sum(axis=1)
        return PolicyBatch(
            clocks, one.update.provoked, log_ratio, size, z.shape[1], Term(gradient, *parts), parameter
        )

    def _parameter_gradient(self, one: Pass) -> Array | None:
        """That of log σ. The head's kernel shows by how much a clip has scaled it."""
        head = self.policy_heads[0]
        parameter, call = spread_parameter(head), _calls(one)[head]
        if not (parameter and head.kernel) or one.update.provoked:
            return None
        own, kernel = (
            [load(entry.gradient) for step, entry in tensor.steps if step in one.update.steps]
            for tensor in (parameter, head.kernel)
        )
        summed = load(call.input).astype(float).T @ call.gradient()
        if not (own and kernel and summed.any()):
            return None
        factor = np.vdot(kernel[0], summed) / np.vdot(summed, summed)
        is_scaled = (
            np.abs(kernel[0] - factor * summed).max() <= 10 * self._precision * np.abs(kernel[0]).max()
        )
        return own[0].reshape(1, -1) / factor if is_scaled and factor > 0 else None
