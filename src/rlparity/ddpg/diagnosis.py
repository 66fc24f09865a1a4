"""The jobs of the `update` rung: holds a learner's probes to the reference, and says why they differ."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from typing import Any, cast

from rlparity.ddpg.cases import SampledSteps
from rlparity.ddpg.config import DdpgConfig
from rlparity.ddpg.contract import NETWORKS
from rlparity.ddpg.conventions import Conventions
from rlparity.ddpg.guard import make_specs
from rlparity.ddpg.layout import find_action_layer, first_misfit
from rlparity.ddpg.probes import Prober, ProbeUpdate
from rlparity.ddpg.suspects import WARM_UP, suspects_for
from rlparity.ddpg.variant import Variant
from rlparity.envs.task import GoalTask
from rlparity.harness.diagnosis import Diagnosis, Explained
from rlparity.harness.fitting import Case
from rlparity.harness.networks import Weights
from rlparity.harness.search import Search
from rlparity.records import Job, Record

SHORTEST_WAIT, LONGEST_WAIT = 2_000, 10_000  # updates, for a network to move; between them, a run's length
WARM_UP_UPDATES = 300


def record_update(job: Job, learner_class: type[Any]) -> Record:
    prober = Prober(learner_class, *make_specs(job, GoalTask(job.config.env_id)), config=job.config)
    examination = Examination(prober)
    return examination.record(first_misfit(examination.shapes, prober.reference))


def record_probes(job: Job, learner_class: type[Any]) -> Record:
    specs = make_specs(job, GoalTask(job.config.env_id))
    return Prober(learner_class, *specs, config=job.reference).comparable()


class Examination(Diagnosis[Prober, ProbeUpdate, Conventions]):
    parts, unexplained = NETWORKS, "no known cause reproduces the steps of {}"

    def has_reference(self) -> bool:
        return find_action_layer(self.shapes, self.prober.reference) is not None

    def reference(self, prober: Prober, part: str) -> Conventions:
        return Conventions.reference(prober.reference, part)

    def predict(
        self, part: str, conventions: Conventions, trace: Iterable[ProbeUpdate]
    ) -> Iterator[tuple[ProbeUpdate, Weights]]:
        variant = None
        for update in trace:
            variant = variant or Variant(part, update.as_probed(conventions))
            yield update, variant.follow(dataclasses.replace(update, passes={}))  # too large to keep

    def explain(self, part: str, earlier: Conventions | None) -> Explained[Conventions]:
        """Ten updates cannot tell a frozen network from one that waits, so that one is watched for longer."""
        was, moving = self.reference(self.prober, part), [update.moves(part) for update in self.updates]
        is_idle = not any(update.moves(network) for update in self.updates for network in NETWORKS)
        waits = not all(moving) if part.startswith("target_") else not any(moving)
        moves = self._first_moves(part) if waits and not is_idle else []
        case = Case(
            was,
            [] if is_idle else suspects_for(part, was, [update.count for update in moves]),
            SampledSteps(part, list(filter(None, [*self.by_seed[0], moves])), was.pace).residuals,
            lambda conventions: self.median_score(part, conventions, moves),
            self.prober.spec.dtype,
            Conventions.without_bend,
        )
        found = Search(case).run()
        if found and "learning-rate" in found.causes and self._warms_up(part, found.conventions):
            suspects = (WARM_UP if own.cause == "learning-rate" else own for own in found.suspects)
            found = dataclasses.replace(found, suspects=tuple(suspects))
        return case, found

    def _first_moves(self, network: str) -> list[ProbeUpdate]:
        """Up to three, which show a period."""
        config = cast(DdpgConfig | None, self.prober.config)
        wait = min(
            max(config.cycles * config.updates_per_cycle if config else 0, SHORTEST_WAIT), LONGEST_WAIT
        )
        moves: list[ProbeUpdate] = []
        for update in self.prober.long_run(3 * wait):
            moves += [update] if update.moves(network) else []
            if len(moves) == 3 or update.count >= wait * (len(moves) + 1):
                break
        return moves

    def _warms_up(self, network: str, conventions: Conventions) -> bool:
        """Whether a rate that starts wrong is the reference's later on."""
        later = dataclasses.replace(conventions, pace=self.prober.reference.pace(network))
        scores = self.score([self.prober.long_run(WARM_UP_UPDATES)], {network: later})
        updates = itertools.groupby(scores, lambda score: score.update)
        return any(all(score.value <= 1 for score in own) for _, own in itertools.islice(updates, 10, None))
