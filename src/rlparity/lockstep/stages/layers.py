"""Inside a layer: from the same input and the same weights, does it give the same output?"""

from collections.abc import Iterator
from dataclasses import replace

from rlparity.explain.fits import number
from rlparity.formulas.settings import Unlike, each
from rlparity.inspection.findings import Gap, listed
from rlparity.lockstep.evidence import Evidence, unlike_conventions
from rlparity.lockstep.quantities import Basis, Checked, Earlier, Quantity
from rlparity.lockstep.stages.networks import at_layers
from rlparity.tracing.trace import Call
from rlparity.training.passes import Pass

SITUATIONS = {"value": "in its own loss, ", "target": "in the TD target, ", "policy": "in the actor's loss, "}


def insides(evidence: Evidence, earlier: Earlier) -> Iterator[Checked]:
    for layer, calls in evidence.pairing.calls.items():
        if layer not in evidence.unlike_layers:
            continue
        twin = evidence.pairing.twin[layer]
        quantity: Quantity = replace(at_layers(evidence, twin.name, twin, layer), stage="forward")
        conventions = {
            name: _convention(name, a, b, one) for a, b, one in calls for name in unlike_conventions(a, b)
        }
        yield replace(quantity, unlike=list(conventions.values()))
        for field in ("state",) if conventions else ("state", "output", "next state"):
            if seen := evidence.seen_inside(layer, field):
                yield replace(
                    quantity,
                    subject=f"the {field} of {twin.name}",
                    basis=Basis.LOCKSTEP,
                    mismatches=seen,
                    updates=[one.update for *_, one in calls if one],
                )
                break
    if evidence.unlike_layers and evidence.unlike_layers_hide_a_mismatch:
        names = listed(sorted(layer.name for layer in evidence.unlike_layers))
        yield Gap("loss", f"The gradients in and before {names} could not be compared past that difference.")


def _convention(name: str, a: Call, b: Call, one: Pass | None) -> Unlike:
    values = a.design.settings[name], b.design.settings[name]
    if name == "statistics":
        situation = SITUATIONS.get(one.role, "") if one else "while acting, "
        explanation = situation + each(lambda kind: f"uses {kind} statistics", *values)
    else:
        explanation = f"the {name} is {_shown(values[0])} in a and {_shown(values[1])} in b"
    return Unlike("layer-convention", explanation, {name: values})


def _shown(value: object) -> str:
    if isinstance(value, list) and isinstance(value[0], list):
        return listed(f"{before} before and {after} after" for before, after in value)
    return value if isinstance(value, str) else number(value)
