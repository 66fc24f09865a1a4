"""Holds a learner's probes to the oracle, and says why they differ."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from statistics import median

from rlparity import budget
from rlparity.ddpg.contract import NETWORKS, network_of
from rlparity.ddpg.conventions import Conventions
from rlparity.ddpg.layout import find_action_layer, shapes_of
from rlparity.ddpg.oracle import Oracle
from rlparity.ddpg.probes import Prober, Trace
from rlparity.ddpg.search import Explanation, Search
from rlparity.records import Departure

Scores = dict[str, dict[str, float]]  # by update, then by tensor


class Examination:
    """Stops at the first seed that agrees with the oracle, since a fault must show in all."""

    def __init__(self, prober: Prober) -> None:
        self._reference = prober.reference
        self._by_seed: list[list[Trace]] = []
        self.scores: list[Scores] = []  # by seed; none for networks that the oracle lacks
        for seed in prober.seeds:
            self._by_seed.append(list(prober.chained(seed)))
            self.shapes = shapes_of(self._by_seed[0][0].updates[0].before)
            if find_action_layer(self.shapes, prober.reference) is not None:
                self.scores.append(_score(self._by_seed[-1]))
            if not self.departs:
                break

    @property
    def departs(self) -> bool:
        return bool(self.scores) and not any(_worst(scores) <= 1 for scores in self.scores)

    def departures(self) -> Iterator[Departure]:
        """One for each cause, and one for all that no cause explains."""
        networks_by_text: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        remaining, unexplained = {}, []
        for network, search, found in self._explain():
            if found is None:
                unexplained.append(network)
                continue
            remaining[network] = search.score(found.conventions)
            for cause, text in search.describe(found):
                networks_by_text[cause][text].append(network)
        for cause, texts in networks_by_text.items():
            networks = [network for affected in texts.values() for network in affected]
            explanation = "; ".join(f"in {_prose(affected)}, {text}" for text, affected in texts.items())
            yield Departure(
                cause, explanation, self._first_place(networks), max(map(remaining.__getitem__, networks))
            )
        if unexplained or (self.departs and not remaining):
            explanation = f"no known cause reproduces the steps of {_prose(unexplained) or 'the networks'}"
            yield Departure(None, explanation, self._first_place(unexplained or NETWORKS))

    def explained_by(self, allowed: Collection[str]) -> dict[str, Explanation]:
        """By network, the explanations whose causes are all allowed."""
        return {
            network: found for network, _, found in self._explain() if found and found.causes <= set(allowed)
        }

    def _explain(self) -> Iterator[tuple[str, Search, Explanation | None]]:
        """Each stage restarts from the learner's weights, so each network has a diagnosis of its own."""
        for network in NETWORKS if self.departs else ():
            if median(_worst(scores, [network]) for scores in self.scores) > 1:
                search = Search(network, Conventions.reference(self._reference, network), self._by_seed)
                yield network, search, search.run()

    def _first_place(self, networks: Collection[str]) -> str:
        return next(
            f"{place}, {name}: {budget.describe_score(score)}"
            for scores in self.scores
            for place, tensors in scores.items()
            for name, score in tensors.items()
            if score > 1 and network_of(name) in networks
        )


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


def _worst(scores: Scores, networks: Collection[str] = NETWORKS) -> float:
    return max(
        score
        for tensors in scores.values()
        for name, score in tensors.items()
        if network_of(name) in networks
    )


def _prose(networks: Sequence[str]) -> str:
    return " and ".join(f"the {network.replace('_', ' ')}" for network in networks)
