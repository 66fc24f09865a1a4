"""Finds the fewest suspects that reproduce one part of a learner's updates."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Generic

from rlparity.harness.fitting import C, Case, Fitter
from rlparity.harness.suspects import Number, Suspect

MOST_SUSPECTS = 3  # Keras's default Adam is two already: epsilon's value and its place
BEAM = 3  # the best partial explanations, which get a further suspect
CLOSE_FITS = 6  # the best rough fits, which get their numbers refined
TIE = 2.0  # misfits within this factor do not tell two explanations apart
EXACT = 1e-6  # nor do misfits below this


@dataclass(frozen=True)
class Explanation(Generic[C]):
    suspects: tuple[Suspect, ...]
    conventions: C
    misfit: float

    @property
    def numbers(self) -> list[Number]:
        return [number for suspect in self.suspects for number in suspect.numbers]

    @property
    def causes(self) -> frozenset[str]:
        return frozenset(suspect.cause for suspect in self.suspects)


class Search(Generic[C]):
    """Fits on the first seed's probes, and believes only what also holds on fresh ones."""

    def __init__(self, case: Case[C]) -> None:
        self._case, self._was, self._suspects, self._fitter = case, case.was, case.suspects, Fitter(case)

    def run(self) -> Explanation[C] | None:
        beam = [self._explanation((), self._was)]
        if self._holds(self._was):  # the causes of an earlier part account for this one
            return beam[0]
        for _ in range(MOST_SUSPECTS):
            rough = {frozenset(found.suspects): found for found in _ranked(self._extend(beam))[::-1]}
            ranked = _ranked(iter(rough.values()))
            refined = _ranked(self._refined(found) for found in ranked[:CLOSE_FITS])
            tied = [found for found in refined if found.misfit <= TIE * refined[0].misfit + EXACT]
            if proven := [found for found in map(self._rounded, tied) if self._proves(found.conventions)]:
                return self._simplest([self._pruned(found) for found in proven])
            # The best of each set of causes, or four kinds of weight decay would fill the beam.
            by_causes = {found.causes: found for found in _ranked(iter([*refined, *ranked]))[::-1]}
            beam = _ranked(iter(by_causes.values()))[:BEAM]
        return None

    def describe(self, found: Explanation[C]) -> Iterator[tuple[str, str]]:
        """Each suspect's cause, and what it means here."""
        for suspect in found.suspects:
            text = suspect.text.format(**vars(found.conventions), was=self._was)
            sure = all(self._pins_down(found.conventions, number) for number in suspect.numbers)
            yield suspect.cause, text if sure else f"{text} (other values fit too)"

    def _pins_down(self, conventions: C, number: Number) -> bool:
        """A threshold that always binds, say, cancels in Adam: then any value nearby fits too."""
        value = getattr(conventions, number.name)
        nearby = (dataclasses.replace(conventions, **{number.name: value * factor}) for factor in (0.8, 1.25))
        return number.scale != "positive" or not any(map(self._holds, nearby))

    def _proves(self, conventions: C) -> bool:
        simpler = self._case.look_alike(conventions)
        return self._holds(conventions) and not (simpler and self._holds(simpler))

    def _holds(self, conventions: C) -> bool:
        return self._fitter.score(conventions) <= 1 and self._case.score(conventions) <= 1

    def _extend(self, beam: Sequence[Explanation[C]]) -> Iterator[Explanation[C]]:
        for base in beam:
            for suspect in self._suspects:
                if any(suspect.touches & other.touches for other in base.suspects):
                    continue
                switched = dataclasses.replace(base.conventions, **suspect.switches)
                guessed = self._fitter.guess(switched, suspect.numbers)
                # A new suspect shifts the best values of the earlier ones, so all are fitted again.
                for number in base.numbers:
                    guessed = min(guessed, self._fitter.guess(guessed, [number]), key=self._fitter.misfit)
                fitted = self._fitter.refine(guessed, [*base.numbers, *suspect.numbers], rounds=1, steps=6)
                found = self._explanation((*base.suspects, suspect), fitted)
                if found.misfit < base.misfit:
                    yield found

    def _refined(self, found: Explanation[C]) -> Explanation[C]:
        start = self._fitter.nudged(found.conventions, found.numbers)
        refined = self._fitter.refine(start, found.numbers, rounds=5, steps=20)
        return self._explanation(found.suspects, refined)

    def _rounded(self, found: Explanation[C]) -> Explanation[C]:
        return dataclasses.replace(found, conventions=self._fitter.rounded(found.conventions, found.numbers))

    def _pruned(self, found: Explanation[C]) -> Explanation[C]:
        """Without any suspect that the others have made needless."""
        for suspect in found.suspects if len(found.suspects) > 1 else ():
            undone = {name: getattr(self._was, name) for name in suspect.touches}
            if self._holds(conventions := dataclasses.replace(found.conventions, **undone)):
                rest = tuple(other for other in found.suspects if other is not suspect)
                return self._pruned(Explanation(rest, conventions, found.misfit))
        return found

    def _simplest(self, proven: Sequence[Explanation[C]]) -> Explanation[C] | None:
        """None if equally simple explanations blame different causes: a wrong cause is worse than none."""

        def complexity(found: Explanation[C]) -> tuple[int, int]:
            return len(found.suspects), len(found.numbers)

        simplest = [found for found in proven if complexity(found) == min(map(complexity, proven))]
        if len({found.causes for found in simplest}) > 1:
            return None
        return min(simplest, key=lambda found: sorted(map(self._suspects.index, found.suspects)))

    def _explanation(self, suspects: tuple[Suspect, ...], conventions: C) -> Explanation[C]:
        return Explanation(suspects, conventions, self._fitter.misfit(conventions))


def _ranked(explanations: Iterator[Explanation[C]]) -> list[Explanation[C]]:
    return sorted(explanations, key=lambda found: found.misfit)
