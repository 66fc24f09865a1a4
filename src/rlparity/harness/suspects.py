"""A known way in which an update has differed, as a change of conventions; and those of the optimiser."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np


@dataclass(frozen=True)
class Number:
    """A convention whose value must be fitted, starting from the best of `guesses`."""

    name: str
    guesses: Sequence[float]
    scale: Literal["linear", "positive", "below-one"] = "positive"

    def starts(self, present: float) -> set[float]:
        """With the present value, since a fault may be a very small one."""
        usable = math.isfinite(present) and (present > 0 or self.scale == "linear")
        return {*self.guesses, present} if usable else set(self.guesses)


@dataclass(frozen=True, eq=False)
class Suspect:
    cause: str
    text: str  # {name} is a fitted number, and {was.name} the reference's
    switches: Mapping[str, Any] = field(default_factory=dict)
    numbers: Sequence[Number] = ()

    @property
    def touches(self) -> set[str]:
        return {*self.switches, *(number.name for number in self.numbers)}


def decades(first: int, last: int, each: int = 1) -> list[float]:
    return list(np.logspace(first, last, (last - first) * each + 1))


def optimiser_suspects() -> Iterator[Suspect]:
    yield Suspect("learning-rate", "the weights do not move, as with a learning rate of 0", {"pace": 0.0})
    rate = Number("pace", decades(-5, -1, each=2))
    yield Suspect("learning-rate", "the learning rate is {pace:.9g}, not {was.pace:g}", {}, [rate])
    yield Suspect(
        "adam-epsilon-placement",
        "epsilon is added before bias correction (Keras's convention)",
        {"epsilon_before_correction": True},
    )
    yield Suspect(
        "adam-epsilon",
        "epsilon is {epsilon:.9g}, not {was.epsilon:g} (or the loss has the inverse factor)",
        {},
        [Number("epsilon", decades(-10, -3))],
    )
    betas = [
        Number("beta_1", [0.1, 0.7], "below-one"),
        Number("beta_2", [0.9], "below-one"),
    ]
    yield Suspect(
        "adam-betas",
        "the betas are {beta_1:.9g} and {beta_2:.9g}, not {was.beta_1} and {was.beta_2}",
        {},
        betas,
    )
    threshold = [Number("threshold", decades(-2, 2, each=2))]
    for kind, text in (("global", "a global norm"), ("tensor", "a norm per tensor"), ("value", "a value")):
        yield Suspect(
            "gradient-clipping",
            f"gradients are clipped to {text} of {{threshold:.9g}}",
            {"clipping": kind},
            threshold,
        )
    decay = [Number("decay", decades(-6, -1))]
    for kind, text in (("decoupled", "decoupled weight decay"), ("l2", "L2 weight decay")):
        for biases, whom in ((True, "all weights have"), (False, "the kernels have")):
            switches = {"decay_kind": kind, "decays_biases": biases}
            yield Suspect("weight-decay", f"{whom} {text} of {{decay:.9g}}", switches, decay)
