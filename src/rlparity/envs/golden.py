"""The golden rollout: one episode of fixed actions, which depends on the simulator alone."""

import itertools

import numpy as np

from rlparity.envs.task import GoalTask
from rlparity.records import Job, Record, Tracer


def record_golden_rollout(job: Job) -> Record:
    """Stored golden rollouts hold the answer to these actions: changing them needs a new format."""
    task = GoalTask(job.config.env_id)
    steps = itertools.count()
    phases = np.arange(1, task.action_dim + 1)
    tracer = Tracer()
    task.play(lambda _observation, _goal: 0.5 * np.sin(0.3 * next(steps) + phases), job.seed).trace(tracer)
    return tracer.record()
