"""One observed run of a script, which tells the light probe what to watch in its whole runs."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from rlparity.core.records import Array
from rlparity.formulas import audit
from rlparity.formulas.measured import Measured
from rlparity.inspection.observing import measure, observe
from rlparity.probe.rewards import RETURNED
from rlparity.seeds.grid import Plan
from rlparity.tracing.command import Command
from rlparity.tracing.runner import Job, Light, Runner
from rlparity.training.passes import is_matrix

UPDATES = 20  # whatever --updates says, so that a stored recipe stays comparable
WATCHED_FUNCTIONS = 3  # as a script may call one through a reference that it took before the probe wrapped it


@dataclass(frozen=True)
class Survey:
    side: Measured
    plan: Plan


def survey(runner: Runner, command: Command, steps: int) -> Survey:
    side = measure(
        observe(runner, command, Job(UPDATES, steps, seeks_rewards=True), f"surveying {command.side}")
    )
    env = side.experience.environment
    light = Light(
        training_sites=[side.trace.sites[site] for site in np.unique(side.experience.site)],
        time_limit=env.time_limit,
        rewards=[] if side.on_policy else _reward_variables(side),
        trains_on_every_step=bool(side.on_policy),
        uses_jax="flax" in side.trace.ending.versions,
        kernel_shapes=[one.shape[-2:] for one in side.timeline.versions.values() if is_matrix(one.shape)],
    )
    at_goals = [float(table.load()[0, 0]) for table in env.rewards.values()]
    job = Job(0, 0, light=light, may_upload=True)
    return Survey(side, Plan(command, job, side.trace.ending.sources, max(at_goals, default=None)))


def _reward_variables(side: Measured) -> list[tuple[tuple[str, ...], str]]:
    """Some that held nothing but the rewards of traced batches."""
    batches = [rewards for rewards in audit.batch_rewards(side).values() if np.isfinite(rewards).mean() > 0.5]

    def is_a_batch(values: Array) -> bool:
        return any(
            values.shape == rewards.shape
            and (np.isclose(values, rewards, 1e-5, 1e-7) | np.isnan(rewards)).all()
            for rewards in batches
        )

    held = defaultdict(list)
    for vector in side.trace.vectors:
        held[vector.holder, vector.name].append(vector.values)
    found = [place for place, seen in held.items() if all(is_a_batch(values.load()) for values in seen)]
    if found and not any(np.nanmax(rewards) > np.nanmin(rewards) for rewards in batches):
        # Rewards that never vary may equal the flags or the weights, and then only a name tells them apart.
        named = [place for place in found if "rew" in place[1].lower()]
        found = named or ([] if np.nanmax(batches[0]) == 0 else found)
    # What a sampling function returns is cheaper to watch than the inside of an update.
    names: dict[tuple[str, ...], str] = {}
    for holder, name in sorted(found, key=lambda place: not place[1].startswith(RETURNED)):
        names.setdefault(holder, name)
    return list(names.items())[:WATCHED_FUNCTIONS]
