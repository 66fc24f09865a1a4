"""A DDPG learner behind the guard, and the spec that it is built from."""

from rlparity.calls import guarded
from rlparity.ddpg.contract import METHODS, NETWORKS, Batch, Spec, unstack
from rlparity.envs.task import GoalTask
from rlparity.harness.guard import Guard
from rlparity.records import Job


def make_specs(job: Job, task: GoalTask) -> tuple[Spec, Spec]:
    """The learner's, and the oracle's."""
    sizes = {"obs_dim": task.input_dim, "action_dim": task.action_dim, "dtype": job.dtype, "seed": job.seed}
    spec, reference = (config.as_spec(Spec, **sizes) for config in (job.config, job.reference))
    return spec, reference


class GuardedLearner(Guard[Spec]):
    networks, methods = NETWORKS, METHODS

    @property
    def takes_stacks(self) -> bool:
        """Asks the class, so that a wrapper which forwards attributes still gets each of its updates."""
        return hasattr(type(self._learner), "update_in_turn")

    def update_in_turn(self, batches: Batch) -> None:
        if self.takes_stacks and not self._check_every_update:
            copies = self._copy_fields(batches)
            self.updates += len(batches.rewards)
            guarded("update_in_turn", lambda: self._learner.update_in_turn(copies))
        else:
            for batch in unstack(batches):
                self.update(batch)
