"""The golden rollout: one episode of fixed actions, which depends on the simulator alone."""

import itertools

import numpy as np

from rlparity.envs.flat import FlatTask, play_together
from rlparity.records import Job, Record, Tracer


def record_golden_rollout(job: Job) -> Record:
    """Stored golden rollouts hold the answer to these actions: changing them needs a new format."""
    task = FlatTask(job.config.env_id)
    steps = itertools.count()
    phases = np.arange(1, task.action_dim + 1)[None]
    (episode,) = play_together([task], lambda _: 0.5 * np.sin(0.3 * next(steps) + phases), [job.seed])
    episode.trace(tracer := Tracer())
    return tracer.record()
