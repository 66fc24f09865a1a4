"""Holds a learner's probes to the reference, and says why they differ."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import geometric_mean, median
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from rlparity import budget
from rlparity.harness.fitting import C, Case
from rlparity.harness.layout import shapes_of
from rlparity.harness.networks import Weights
from rlparity.harness.probes import BaseProber, U
from rlparity.harness.randomness import draws_random_numbers
from rlparity.harness.search import Explanation, Search
from rlparity.records import Departure, Record, Signal, Tracer

SUMMED_ROWS = 16_384  # the budget holds a float32 sum over so many rows; beyond, its error grows with them
TRAINING_SEEDS = 8  # wide networks flip a ReLU in many a seed; a correct learner needs only one that does not

P = TypeVar("P", bound=BaseProber[Any, Any])
Explained = tuple[Case[C], Explanation[C] | None]


class Score(NamedTuple):
    update: str
    part: str
    tensor: str
    value: float  # in rounding budgets


class Diagnosis(Generic[P, U, C]):
    """Probes seed after seed until one agrees with the reference, since a fault must show in all."""

    parts: ClassVar[Sequence[str]]  # of an update; each restarts from what the learner made of those before
    shares_conventions: ClassVar[bool] = False  # whether one part's apply to the next
    unexplained: ClassVar[str] = "no known cause reproduces {}"

    def __init__(self, prober: P) -> None:
        self.prober, self._references = prober, {part: self.reference(prober, part) for part in self.parts}
        self.by_seed: list[Sequence[Sequence[U]]] = []
        self._scores: list[list[Score]] = []  # by seed; none for networks that the reference lacks
        for seed in prober.seeds():
            self.by_seed.append(prober.chained(seed))
            self.updates = [update for trace in self.by_seed[0] for update in trace]
            self.shapes = shapes_of(self.updates[0].before)
            if self.has_reference():
                self._scores.append(self.score(self.by_seed[-1], self._references))
            self._departs = bool(self._scores) and _worst(self._scores[-1]) > 1
            if not self._departs:
                break

    def has_reference(self) -> bool:
        raise NotImplementedError

    def reference(self, prober: P, part: str) -> C:
        raise NotImplementedError

    def predict(self, part: str, conventions: C, trace: Iterable[U]) -> Iterator[tuple[U, Weights]]:
        raise NotImplementedError

    def explain(self, part: str, earlier: C | None) -> Explained[C]:
        """`earlier` holds the conventions that explained the latest part before this one."""
        raise NotImplementedError

    def score(self, traces: Sequence[Iterable[U]], by_part: Mapping[str, C]) -> list[Score]:
        """In the order of the updates."""
        scores: dict[str, list[Score]] = defaultdict(list)
        for (part, conventions), trace in itertools.product(by_part.items(), traces):
            for update, predicted in self.predict(part, conventions, trace):
                values = (update.score(*tensor, conventions.pace) for tensor in predicted.items())
                scores[str(update)] += (
                    Score(str(update), part, *own) for own in zip(predicted, values, strict=True)
                )
        return list(itertools.chain(*scores.values()))

    def median_score(self, part: str, conventions: C, more: Sequence[U] = ()) -> float:
        """Of the median seed, and so of probes that no fit has seen."""
        return median(_worst(self.score([*traces, more], {part: conventions})) for traces in self.by_seed)

    def record(self, misfit: str | None) -> Record:
        tracer, departures = Tracer(), tuple(self.departures())
        for scores in self._scores:
            by_update = itertools.groupby(scores, lambda score: score.update)
            tracer.add_named(Signal.SCORE, {update: _worst(own) for update, own in by_update})
        record = replace(tracer.record(), shapes=self.shapes, misfit=misfit, departures=departures)
        if self._scores and all(found.cause for found in departures):
            return record
        plain = next(update for update in self.updates if "plain" in str(update))
        return replace(record, draws_random_numbers=draws_random_numbers(self.prober, plain))

    def departures(self) -> Iterator[Departure]:
        """One for each cause, one for all that no cause explains, and one for what only training shows."""
        parts_by_text: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        remaining, unexplained, by_part = {}, [], dict(self._references)
        for part, case, found in self._explain():
            if found is None:
                unexplained.append(part)
                del by_part[part]
                continue
            remaining[part], by_part[part] = case.score(found.conventions), found.conventions
            for cause, text in Search(case).describe(found):
                parts_by_text[cause][text].append(part)
        for cause, texts in parts_by_text.items():
            parts = [part for affected in texts.values() for part in affected]
            explanation = "; ".join(f"in {_prose(affected)}, {text}" for text, affected in texts.items())
            located = _locate(explanation, parts, self._scores, self.prober.spec.dtype)
            yield Departure(cause, explanation, located.first_at, max(map(remaining.__getitem__, parts)))
        if unexplained or (self._departs and not parts_by_text):
            explanation = self.unexplained.format(_prose(unexplained) or "the networks")
            yield _locate(explanation, unexplained or self.parts, self._scores, self.prober.spec.dtype)
        if self._scores and by_part and self.prober.config:
            yield from self._departures_in_training(by_part)

    def explained_by(self, allowed: Collection[str]) -> Mapping[str, Explanation[C]]:
        """By part, the explanations whose causes are all allowed."""
        return {part: found for part, _, found in self._explain() if found and found.causes <= set(allowed)}

    def _explain(self) -> Iterator[tuple[str, Case[C], Explanation[C] | None]]:
        earlier = None
        for part in self.parts if self._departs else ():
            # A convention may leave this part as it is on the small probes, and still show in training.
            inherits = self.shares_conventions and earlier and self.median_score(part, earlier) <= 1
            if inherits or median(_worst(scores, part) for scores in self._scores) > 1:
                case, found = self.explain(part, earlier)
                earlier = found.conventions if found else earlier
                yield part, case, found

    def _departures_in_training(self, by_part: Mapping[str, C]) -> list[Departure]:
        """Whatever held on the small probes must hold in the dtype and the shapes that train."""
        small, prober, by_seed = self.prober, self.prober.as_trained(), []
        dtype, limit = prober.spec.dtype, max(1, prober.batch_size / SUMMED_ROWS)
        for seed in prober.seeds(TRAINING_SEEDS):
            by_seed.append(self.score(prober.chained(seed), by_part))
            if not (
                by_part := {part: by_part[part] for part in by_part if _worst(by_seed[-1], part) > limit}
            ):
                return []
        if dtype != small.spec.dtype and not self._departs:
            named = list(type(self)(small.in_dtype(dtype)).departures())
            if named and all(found.cause for found in named):
                return [replace(own, explanation=f"only in {dtype}, {own.explanation}") for own in named]
        explanation = (
            f"what holds for {_prose(list(by_part))} in {small.spec.dtype} on {small.batch_size} rows "
            f"does not hold in training, which runs in {dtype} on batches of {prober.batch_size:,}"
        )
        return [_locate(explanation, list(by_part), by_seed, dtype)]


def _worst(scores: Iterable[Score], part: str | None = None) -> float:
    return max(score.value for score in scores if part in (None, score.part))


def _locate(explanation: str, parts: Sequence[str], by_seed: Sequence[list[Score]], dtype: str) -> Departure:
    over = [score for scores in by_seed for score in scores if score.value > 1 and score.part in parts]
    place, values = f"{over[0].update}, {over[0].tensor}", [score.value for score in over]
    extent = budget.extent(f"{_prose(parts)} in {dtype}, from {place}", geometric_mean(values), dtype)
    return Departure(None, explanation, f"{place}: {budget.describe_score(values[0])}", extent=extent)


def _prose(parts: Sequence[str]) -> str:
    names = [f"the {part.replace('_', ' ')}" for part in parts]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
