"""What `diff` and `inspect` hand to a report."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from rlparity.core.allowances import Allowance, excuse
from rlparity.formulas.measured import Measured
from rlparity.inspection.allowing import extent_of
from rlparity.inspection.findings import Difference, listed
from rlparity.inspection.recipe import Recipe, recipe
from rlparity.tracing.command import Command
from rlparity.training.layers import Layer


@dataclass(frozen=True)
class DrawnLayer:
    name: str
    label: str
    activation: str  # that leads into it


@dataclass(frozen=True)
class Script:
    command: Command
    versions: dict[str, str]
    devices: Sequence[str]
    recipe: Recipe
    networks: dict[str, list[DrawnLayer]]


@dataclass(frozen=True)
class Conclusion:
    scripts: Sequence[Script]
    differences: Sequence[Difference]  # allowed or not
    allow: Sequence[str]
    gaps: list[str]
    not_exercised: list[str]
    notes: list[str]
    updates: int  # compared in lockstep, or inspected
    weights: float  # the share of trained scalars that were

    @property
    def verdict(self) -> Literal["equivalent", "diverged", "inconclusive"]:
        if self.findings:
            return "diverged"
        return "inconclusive" if self.gaps or self.masked or self.weights < 1 else "equivalent"

    @property
    def secrets(self) -> set[str]:
        return {secret for script in self.scripts for secret in script.command.secrets}

    @cached_property
    def _excused(self) -> dict[int, int]:
        differences = [(found.cause, extent_of(found, self.secrets)) for found in self.differences]
        return excuse(differences, [*map(Allowance.parse, self.allow)])

    @property
    def findings(self) -> list[Difference]:
        return [found for index, found in enumerate(self.differences) if index not in self._excused]

    @property
    def allowed(self) -> list[Difference]:
        return [found for index, found in enumerate(self.differences) if index in self._excused]

    @property
    def masked(self) -> list[str]:
        """Says what allowed differences keep from being compared. No formula checks one without a cause."""
        return [
            f"The allowed difference in {found.subject} hides any other in {found.hides or 'that value'}."
            for found in self.allowed
            if found.hides or found.cause is None
        ]

    @property
    def unused_allowances(self) -> list[str]:
        notes = []
        for number, text in enumerate(self.allow):
            count = sum(found.cause == text for found in self.findings)
            if count:
                notes.append(
                    f"--allow {text} would cover {count} findings, so it excuses none. "
                    "Give the narrow allowance that each finding shows."
                )
            elif number not in self._excused.values():
                notes.append(f"--allow {text} was not needed")
        return notes


def missed_by_the_probe(sides: Sequence[Measured], needed: bool) -> list[str]:
    """Says what the probe expected in a library and did not find. What is `needed` rules out a pass."""
    effect = (
        "what passes through that was not seen" if needed else "that part of the probe or the sandbox is off"
    )
    sentences = []
    for side in sides:
        if names := [name for name, is_needed in side.trace.ending.missing.items() if is_needed == needed]:
            sentences.append(
                f"rlparity's probe did not find {listed(names)} in the libraries of {side.side}, "
                f"so {effect}. They may be newer than rlparity knows."
            )
    return sentences


def described(side: Measured, with_endings: Measured | None = None) -> Script:
    def drawn(layer: Layer) -> DrawnLayer:
        fits = [side.activations.get((layer, parent)) for parent, _ in layer.parents]
        return DrawnLayer(
            layer.name,
            f"{layer.shape[0]} × {layer.shape[1]}" if layer.design.kind == "dense" else layer.describe(),
            ", ".join(dict.fromkeys(str(fit.formula) if fit else "?" for fit in fits)),
        )

    networks = {network.name: [drawn(layer) for layer in network.layers] for network in side.model.networks}
    return Script(
        side.run.command,
        side.trace.ending.versions,
        side.trace.ending.devices,
        recipe(side, with_endings),
        networks,
    )
