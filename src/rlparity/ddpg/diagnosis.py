"""Holds a learner's probes to the oracle, and says why they differ."""

from collections.abc import Sequence

from rlparity.ddpg.cases import case_of
from rlparity.ddpg.contract import NETWORKS
from rlparity.ddpg.conventions import Conventions
from rlparity.ddpg.layout import find_action_layer
from rlparity.ddpg.oracle import Oracle
from rlparity.ddpg.probes import Prober, Trace
from rlparity.harness.diagnosis import Diagnosis, Scores, probe_seeds
from rlparity.harness.fitting import Case
from rlparity.harness.layout import shapes_of
from rlparity.harness.networks import network_of
from rlparity.harness.search import Explanation


class Examination(Diagnosis[Conventions]):
    parts, unexplained = NETWORKS, "no known cause reproduces the steps of {}"

    def __init__(self, prober: Prober) -> None:
        self._reference = prober.reference
        self._by_seed: list[list[Trace]] = []
        self.scores = []
        for seed in probe_seeds(prober.spec.seed):
            self._by_seed.append(list(prober.chained(seed)))
            self.shapes = shapes_of(self._by_seed[0][0].updates[0].before)
            if find_action_layer(self.shapes, prober.reference) is not None:
                self.scores.append(_score(self._by_seed[-1]))
            if not self.departs:
                break

    def part_of(self, tensor: str) -> str:
        return network_of(tensor)

    def case(self, part: str, earlier: Sequence[Explanation[Conventions]]) -> Case[Conventions]:
        return case_of(part, Conventions.reference(self._reference, part), self._by_seed)


def _score(traces: Sequence[Trace]) -> Scores:
    scores = {}
    for trace in traces:
        oracle = Oracle(trace.reference)
        for update in trace.updates:
            scores[str(update)] = {
                name: update.score(name, predicted, trace.reference.pace(network_of(name)))
                for name, predicted in oracle.follow(update).items()
            }
    return scores
