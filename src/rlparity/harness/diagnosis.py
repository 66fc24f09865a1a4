"""From the scores of a learner's probes to the ways in which it departs from the oracle."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from statistics import median
from typing import ClassVar, Generic

from rlparity import budget
from rlparity.harness.fitting import C, Case
from rlparity.harness.search import Explanation, Search
from rlparity.records import Departure, Record, Shapes, Signal, Tracer

PROBE_SEEDS = 3  # in float32 a single seed fails now and then on correct code

Scores = dict[str, dict[str, float]]  # by update, then by tensor


def probe_seeds(seed: int) -> range:
    return range(PROBE_SEEDS * seed, PROBE_SEEDS * (seed + 1))


class Diagnosis(Generic[C]):
    """A subclass probes seed after seed until one agrees with the oracle, since a fault must show in all."""

    parts: ClassVar[Sequence[str]]  # of an update; each restarts from what the learner made of those before
    unexplained: ClassVar[str] = "no known cause reproduces {}"
    scores: list[Scores]  # by seed; none for networks that the oracle lacks
    shapes: Shapes

    def part_of(self, tensor: str) -> str:
        raise NotImplementedError

    def case(self, part: str, earlier: Sequence[Explanation[C]]) -> Case[C]:
        raise NotImplementedError

    @property
    def departs(self) -> bool:
        return bool(self.scores) and not any(self._worst(scores, self.parts) <= 1 for scores in self.scores)

    def record(self, misfit: str | None) -> Record:
        tracer = Tracer()
        for scores in self.scores:
            tracer.add_named(Signal.SCORE, {place: max(own.values()) for place, own in scores.items()})
        streams, departures = tracer.record().streams, tuple(self.departures())
        return Record(streams=streams, shapes=self.shapes, misfit=misfit, departures=departures)

    def departures(self) -> Iterator[Departure]:
        """One for each cause, and one for all that no cause explains."""
        parts_by_text: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        remaining, unexplained = {}, []
        for part, case, found in self._explain():
            if found is None:
                unexplained.append(part)
                continue
            remaining[part] = case.score(found.conventions)
            for cause, text in Search(case).describe(found):
                parts_by_text[cause][text].append(part)
        for cause, texts in parts_by_text.items():
            parts = [part for affected in texts.values() for part in affected]
            explanation = "; ".join(f"in {_prose(affected)}, {text}" for text, affected in texts.items())
            yield Departure(
                cause, explanation, self._first_place(parts), max(map(remaining.__getitem__, parts))
            )
        if unexplained or (self.departs and not parts_by_text):
            explanation = self.unexplained.format(_prose(unexplained) or "the networks")
            yield Departure(None, explanation, self._first_place(unexplained or self.parts))

    def explained_by(self, allowed: Collection[str]) -> Mapping[str, Explanation[C]]:
        """By part, the explanations whose causes are all allowed."""
        return {part: found for part, _, found in self._explain() if found and found.causes <= set(allowed)}

    def _explain(self) -> Iterator[tuple[str, Case[C], Explanation[C] | None]]:
        earlier: list[Explanation[C]] = []
        for part in self.parts if self.departs else ():
            if median(self._worst(scores, [part]) for scores in self.scores) > 1:
                case = self.case(part, earlier)
                if found := Search(case).run():
                    earlier.append(found)
                yield part, case, found

    def _first_place(self, parts: Collection[str]) -> str:
        return next(
            f"{place}, {name}: {budget.describe_score(score)}"
            for scores in self.scores
            for place, tensors in scores.items()
            for name, score in tensors.items()
            if score > 1 and self.part_of(name) in parts
        )

    def _worst(self, scores: Scores, parts: Collection[str]) -> float:
        return max(
            score for own in scores.values() for name, score in own.items() if self.part_of(name) in parts
        )


def _prose(parts: Sequence[str]) -> str:
    return " and ".join(f"the {part.replace('_', ' ')}" for part in parts)
