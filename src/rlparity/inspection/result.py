"""What `diff` and `inspect` hand to a report."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from rlparity.formulas.measured import Measured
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
    findings: list[Difference]
    allowed: list[Difference]
    gaps: list[str]
    not_exercised: list[str]
    notes: list[str]
    updates: int  # compared in lockstep, or inspected
    weights: float  # the share of trained scalars that were

    @property
    def verdict(self) -> Literal["equivalent", "diverged", "inconclusive"]:
        return (
            "diverged" if self.findings else "inconclusive" if self.gaps or self.weights < 1 else "equivalent"
        )


def unneeded(allow: Sequence[str], allowed: Sequence[Difference]) -> list[str]:
    needed = {found.cause for found in allowed}
    return [f"--allow {cause} was not needed" for cause in dict.fromkeys(allow) if cause not in needed]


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
