"""Finds the fewest suspects that reproduce one network's updates."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median

from rlparity.ddpg.conventions import Conventions
from rlparity.ddpg.fitting import Fitter, whole_score
from rlparity.ddpg.probes import Trace
from rlparity.ddpg.suspects import Number, Suspect, suspects_for

MOST_SUSPECTS = 3  # Keras's default Adam is two already: epsilon's value and its place
BEAM = 3  # the best partial explanations, which get a further suspect
CLOSE_FITS = 6  # the best rough fits, which get their numbers refined
TIE = 2.0  # misfits within this factor do not tell two explanations apart
EXACT = 1e-6  # nor do misfits below this


@dataclass(frozen=True)
class Explanation:
    suspects: tuple[Suspect, ...]
    conventions: Conventions
    misfit: float

    @property
    def numbers(self) -> list[Number]:
        return [number for suspect in self.suspects for number in suspect.numbers]

    @property
    def causes(self) -> frozenset[str]:
        return frozenset(suspect.cause for suspect in self.suspects)


class Search:
    """Fits on the first seed's probes, and believes only what also holds on fresh ones."""

    def __init__(self, network: str, was: Conventions, by_seed: Sequence[Sequence[Trace]]) -> None:
        self._network, self._was, self._by_seed = network, was, by_seed
        self._fitter = Fitter(network, by_seed[0])
        self._suspects = suspects_for(network, was)

    def run(self) -> Explanation | None:
        beam = [self._explanation((), self._was)]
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

    def score(self, conventions: Conventions) -> float:
        """The median seed's, so that it rests on probes that no fit has seen."""
        return median(whole_score(self._network, conventions, traces) for traces in self._by_seed)

    def describe(self, found: Explanation) -> Iterator[tuple[str, str]]:
        """Each suspect's cause, and what it means here."""
        for suspect in found.suspects:
            text = suspect.text.format(**vars(found.conventions), was=self._was)
            sure = all(self._pins_down(found.conventions, number) for number in suspect.numbers)
            yield suspect.cause, text if sure else f"{text} (other values fit too)"

    def _pins_down(self, conventions: Conventions, number: Number) -> bool:
        """A threshold that always binds, say, cancels in Adam: then any value nearby fits too."""
        value = getattr(conventions, number.name)
        nearby = (dataclasses.replace(conventions, **{number.name: value * factor}) for factor in (0.8, 1.25))
        return number.scale != "positive" or not any(map(self._holds, nearby))

    def _proves(self, conventions: Conventions) -> bool:
        """A loss whose bend no error reaches is only a scaled one."""
        unbent = conventions.without_bend()
        return self._holds(conventions) and not (unbent and self._holds(unbent))

    def _holds(self, conventions: Conventions) -> bool:
        return self._fitter.score(conventions) <= 1 and self.score(conventions) <= 1

    def _extend(self, beam: Sequence[Explanation]) -> Iterator[Explanation]:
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

    def _refined(self, found: Explanation) -> Explanation:
        start = self._fitter.nudged(found.conventions, found.numbers)
        refined = self._fitter.refine(start, found.numbers, rounds=5, steps=20)
        return self._explanation(found.suspects, refined)

    def _rounded(self, found: Explanation) -> Explanation:
        return dataclasses.replace(found, conventions=self._fitter.rounded(found.conventions, found.numbers))

    def _pruned(self, found: Explanation) -> Explanation:
        """Without any suspect that the others have made needless."""
        for suspect in found.suspects if len(found.suspects) > 1 else ():
            undone = {name: getattr(self._was, name) for name in suspect.touches}
            if self._holds(conventions := dataclasses.replace(found.conventions, **undone)):
                rest = tuple(other for other in found.suspects if other is not suspect)
                return self._pruned(Explanation(rest, conventions, found.misfit))
        return found

    def _simplest(self, proven: Sequence[Explanation]) -> Explanation | None:
        """None if equally simple explanations blame different causes: a wrong cause is worse than none."""

        def complexity(found: Explanation) -> tuple[int, int]:
            return len(found.suspects), len(found.numbers)

        simplest = [found for found in proven if complexity(found) == min(map(complexity, proven))]
        if len({found.causes for found in simplest}) > 1:
            return None
        return min(simplest, key=lambda found: sorted(map(self._suspects.index, found.suspects)))

    def _explanation(self, suspects: tuple[Suspect, ...], conventions: Conventions) -> Explanation:
        return Explanation(suspects, conventions, self._fitter.misfit(conventions))


def _ranked(explanations: Iterator[Explanation]) -> list[Explanation]:
    return sorted(explanations, key=lambda found: found.misfit)
