"""Is each task's loss the loss on its own transitions alone? It needs no oracle, so it finds any leak."""

from collections.abc import Sequence
from typing import Any, cast

from rlparity import budget
from rlparity.harness.layout import shared_weights
from rlparity.harness.probes import JITTER
from rlparity.ppo.config import PpoConfig
from rlparity.ppo.contract import LOSSES, Rollout
from rlparity.ppo.guard import GuardedLearner, make_specs, make_tasks
from rlparity.ppo.loop import Loop, prepare
from rlparity.records import Array, Departure, Job


def find_leak(job: Job, learner_class: type[Any]) -> Departure | None:
    config = cast(PpoConfig, job.config)
    tasks = make_tasks(config, config.envs)
    learner = GuardedLearner(learner_class, make_specs(job, tasks[0])[0])
    old, new = (shared_weights(learner.shapes(), job.seed, size, job.dtype) for size in (0, JITTER))
    learner.load_weights(old)
    rollout = Loop(learner, tasks, config).collect()

    def losses(own: Rollout) -> Sequence[Array]:
        """Under a policy that has moved on: while every ratio is 1, the policy loss is zero."""
        learner.load_weights(old)
        rows = prepare(learner, own)
        learner.load_weights(new)
        return learner.update(rows)

    together = losses(rollout)
    for task, value in enumerate(config.task_values):
        for name, mixed, alone in zip(LOSSES, together, losses(rollout.of_task(task)), strict=True):
            if budget.direct_score(mixed[task], alone[task]) > 1:
                explanation = (
                    f"the {name} of task {task} ({config.task_parameter} = {value:g}) is {mixed[task]:.6g} "
                    f"beside the other tasks, but {alone[task]:.6g} on its own transitions alone"
                )
                return Departure("task-leak", explanation, f"task {task}, {name}")
    return None
