"""What a value network's loss was given for each row: its value, reward, ending and next values."""

from collections.abc import Mapping, Sequence

import numpy as np

from rlparity.formulas.sac.policy import StochasticPolicy
from rlparity.formulas.td.loss import NextValue, Reward, Transitions
from rlparity.probe.storage import Array
from rlparity.tracing.trace import load
from rlparity.training.batches import Batch, Batches
from rlparity.training.experience import Experience
from rlparity.training.layers import Network
from rlparity.training.passes import Model, Pass


def transitions(
    batches: Batches,
    experience: Experience,
    model: Model,
    network: Network,
    rows: int,
    policy: StochasticPolicy | None,
) -> Transitions | None:
    """Of every traced batch of `rows` rows that trained `network`."""
    parts, updates = [], []
    for one in model.all_passes("value", network):
        batch = batches.batches.get(one.update)
        if one.rows == rows and batch and (trained := _trained_values(one, batch, experience)):
            ended = experience.terminated[batch.steps], experience.truncated[batch.steps]
            next_values = _next_values(one, model.passes[one.update], batches)
            updates.append(one.update)
            parts.append((*trained, batch.known, *ended, candidate_rewards(batch, experience), next_values))
    if not parts:
        return None
    *arrays, rewards, next_tables = zip(*parts, strict=True)
    value, gradient, known, terminated, truncated = map(np.array, arrays)
    drawing = {one.update: one for one in (policy.passes("target") if policy else ()) if one.rows == rows}
    draws = (
        policy.draws([drawing[update] for update in updates])
        if policy and drawing.keys() >= set(updates)
        else None
    )
    return Transitions(
        value, gradient, known, terminated, truncated, _stacked(rewards), _stacked(next_tables), draws
    )


def _stacked(tables: Sequence[Mapping[str, Array]]) -> dict[str, Array]:
    shared = [name for name in tables[0] if all(name in table for table in tables)]
    return {name: np.array([table[name] for table in tables]) for name in shared}


def _values(one: Pass) -> Array | None:
    """A value for each row and action. Two heads are read as a dueling network's value and advantages."""
    heads = sorted((load(use.call.output).astype(float) for use in one.heads), key=lambda head: head.shape[1])
    if len(heads) == 2 and heads[0].shape[1] == 1 < heads[1].shape[1]:
        dueling: Array = heads[0] + heads[1] - heads[1].mean(axis=1, keepdims=True)
        return dueling
    return heads[0] if len(heads) == 1 else None


def _trained_values(one: Pass, batch: Batch, experience: Experience) -> tuple[Array, Array] | None:
    """The value of each row's action and its gradient, unless another action's has a gradient too."""
    values = _values(one)
    if values is None or values.shape[1] not in (1, experience.environment.choices):
        return None
    rows = np.arange(one.rows)
    action = experience.action[batch.steps, 0].astype(int) if values.shape[1] > 1 else np.zeros(one.rows, int)
    head = min(one.heads, key=lambda use: use.call.shape[1]).call.gradient()
    gradient = head[rows, action if head.shape[1] > 1 else 0]
    alone = np.isclose(np.abs(head).sum(axis=1), np.abs(gradient), rtol=1e-3)
    return (values[rows, action], gradient) if alone[batch.traced].all() else None


def candidate_rewards(batch: Batch, experience: Experience) -> dict[str, Array]:
    """The right ones, and those that a faulty buffer may hold."""
    steps, relabelled = batch.steps, batch.goal_time >= 0

    def shifted(offset: int) -> Array:
        own = np.where(batch.known, experience.reward[(steps + offset).clip(0, len(experience) - 1)], np.nan)
        own[relabelled] = experience.goal_rewards(steps[relabelled], batch.goal_time[relabelled], 1 + offset)
        return own

    # What a shifted buffer holds at an episode's edge, or for its newest step, is anyone's guess.
    following = experience.tick[(steps + 1).clip(max=len(experience) - 1)]
    has_next = ~experience.is_last[steps] & (following < batch.anchor.update.steps[0].tick)
    return {
        Reward.OWN: shifted(0),
        Reward.STALE: experience.reward[steps],
        Reward.PREVIOUS: np.where(experience.time[steps] == 0, np.nan, shifted(-1)),
        Reward.NEXT: np.where(has_next, shifted(1), np.nan),
    }


def _next_values(one: Pass, passes: Sequence[Pass], batches: Batches) -> dict[str, Array]:
    """Each known way of making a TD target's value from the passes over the next observations."""
    online: dict[Network, Array] = {}
    copies: dict[Network, Array] = {}
    for other in passes:
        rows, values = batches.rows_of(other), _values(other)
        if other.role == "target" and not other.feeds and rows is not None and values is not None:
            table = online if other.weights == "online" else copies
            table[other.network] = np.zeros((one.rows, values.shape[1]))
            table[other.network][rows] = values
    targets = online | copies
    own = targets.get(one.network)
    found: dict[str, Array] = {} if own is None else {NextValue.OWN: own.max(axis=1)}
    if others := [values for network, values in targets.items() if network is not one.network]:
        found[NextValue.OTHER] = others[0].max(axis=1)
    if len(targets) > 1:
        best = np.array([values.max(axis=1) for values in targets.values()])
        found[NextValue.SMALLEST] = best.min(axis=0)
        found[NextValue.LARGEST] = best.max(axis=0)
        found[NextValue.MEAN] = best.mean(axis=0)
    if own is not None and own.shape[1] > 1:
        found[NextValue.MEAN_OVER_ACTIONS] = own.mean(axis=1)
        found[NextValue.SMALLEST_OVER_ACTIONS] = own.min(axis=1)
        if one.network in online and one.network in copies:
            latest, row = online[one.network], np.arange(one.rows)
            found[NextValue.DOUBLE_Q] = own[row, latest.argmax(axis=1)]
            found[NextValue.REVERSED_DOUBLE_Q] = latest[row, own.argmax(axis=1)]
    return found
