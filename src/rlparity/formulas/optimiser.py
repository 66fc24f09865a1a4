"""A script's optimisers: their data and wording. The fits are in `explain/`, as `check` uses them too."""

import math
from collections.abc import Sequence

import numpy as np

from rlparity.explain.fits import Fit, changed, number
from rlparity.explain.gradients import Assembly, TensorGradient, fit_assembly
from rlparity.explain.optimiser import Optimiser, Steps, fit_optimiser, rates_of
from rlparity.formulas.observed import Observed
from rlparity.probe.storage import Array
from rlparity.tracing.trace import Step, load
from rlparity.training.layers import Layer, Network
from rlparity.training.passes import Use, uses_of

FITTED_STEPS = 64
SAMPLED_ENTRIES = 24
LARGEST_SUMMED = 1 << 18  # entries of a kernel whose gradient is worked out again


def joined(assembly: Assembly, optimiser: Optimiser) -> Optimiser:
    """One optimiser that also does what is done to its gradient beforehand."""
    if assembly.decay and not optimiser.decay_kind:
        optimiser = changed(
            optimiser, decay_kind="L2", decay=assembly.decay, decays_biases=assembly.decays_biases
        )
    if assembly.clipping and not optimiser.clipping:
        optimiser = changed(optimiser, clipping=assembly.clipping, threshold=assembly.threshold)
    return optimiser


def describe_decay(formula: Optimiser | Assembly) -> str:
    if not formula.decay:
        return "has no weight decay"
    decay = f"has {getattr(formula, 'decay_kind', 'L2')} weight decay of {number(formula.decay)}"
    return decay if formula.decays_biases else f"{decay} on the kernels"


def describe_clipping(formula: Optimiser | Assembly) -> str:
    return (
        f"clips gradients {formula.clipping} at {number(formula.threshold)}"
        if formula.clipping
        else "does not clip gradients"
    )


def describe_family(optimiser: Optimiser) -> str:
    if "SGD" in optimiser.family:
        return optimiser.family + (f" with momentum {number(optimiser.beta_1)}" if optimiser.beta_1 else "")
    if optimiser.family == "RMSprop":
        place = "under" if optimiser.early_epsilon else "outside"
        decay, epsilon = number(optimiser.beta_2), number(optimiser.epsilon)
        return f"RMSprop with decay {decay} and epsilon {epsilon} {place} the root"
    return optimiser.family


def describe_rate(optimiser: Optimiser) -> str:
    if not optimiser.schedule:
        return number(optimiser.rate)
    first, last = (
        f"{optimiser.rate * share:.4g}" for share in (optimiser.schedule[0], optimiser.schedule[-1])
    )
    return f"{first} at first and {last} after {len(optimiser.schedule)} steps"


def optimisers(side: Observed) -> dict[Network, Fit[Optimiser] | None]:
    """Networks mostly share their settings, so each search starts from those found before it."""
    fits: dict[Network, Fit[Optimiser] | None] = {}
    for network in (*side.model.networks, *side.model.parameters):
        fits[network] = optimiser(side, network, [fit.formula for fit in fits.values() if fit])
    return fits


def optimiser(side: Observed, network: Network, hints: Sequence[Optimiser]) -> Fit[Optimiser] | None:
    if any(step.count for step in side.steps(network)[:1]):  # the formulas start from an empty memory
        return None
    steps = _sampled_steps(side, network)
    return fit_optimiser(steps, side.precision, hints) if steps else None


def _sampled_steps(side: Observed, network: Network) -> Steps | None:
    tensors = [tensor for tensor in network.tensors if tensor.moved] or network.tensors
    histories = [
        [(step, entry) for step, entry in tensor.steps if entry.new][:FITTED_STEPS] for tensor in tensors
    ]
    if not tensors or len({len(history) for history in histories}) > 1 or not histories[0]:
        return None
    parts, rng = [], np.random.default_rng(0)
    for history in histories:
        entries = _telling_entries(np.array([load(entry.gradient).ravel() for _, entry in history[:4]]), rng)
        old, gradient, new = (
            np.array([load(getattr(entry, name)).ravel()[entries] for _, entry in history], float)
            for name in ("old", "gradient", "new")
        )
        norms = np.outer([entry.norm for _, entry in history], np.ones(len(entries)))
        parts.append(
            (
                old,
                gradient,
                new,
                np.full((1, len(entries)), len(history[0][1].shape) > 1),
                norms,
            )
        )
    arrays = [np.hstack(part) for part in zip(*parts, strict=True)]
    # Provoked gradients may overflow.
    finite = np.isfinite(np.hstack(arrays[:3])).all(axis=1).cumprod().sum()
    norms = np.array([[global_norm(step)] for step, _ in histories[0]])
    old, gradient, new, is_kernel, tensor_norm, norms = (array[:finite] for array in (*arrays, norms))
    return Steps(old, gradient, is_kernel, tensor_norm, norms, new, tensors[0].rounding) if finite else None


def rates(side: Observed, network: Network, fit: Fit[Optimiser] | None) -> dict[Step, float]:
    """Measures each step's rate, from the few entries of one kernel that are kept of every step."""
    kernel = network.layers[-1].kernel if network.layers else None
    if fit is None or kernel is None:
        return {}
    old, new, gradient = np.swapaxes([entry.sketches.load().astype(float) for _, entry in kernel.steps], 0, 1)
    norms = np.array([[[entry.norm], [global_norm(step)]] for step, entry in kernel.steps])
    steps = Steps(old, gradient, np.ones(1, bool), norms[:, 0], norms[:, 1], new, kernel.rounding)
    with np.errstate(all="ignore"):
        return dict(
            zip(dict(kernel.steps), rates_of(steps, fit.formula, side.precision).tolist(), strict=True)
        )


def assembly(side: Observed, network: Network) -> Fit[Assembly] | None:
    last = side.model.window[-1].steps[-1].order
    steps = [step for step in side.steps(network) if step.order <= last]
    uses = [
        use for group in side.model.passes.values() for use in uses_of(group) if use.layer.network is network
    ]
    data = [
        [gradient for layer in network.layers for gradient in _gradients(layer, step, uses)]
        for step in (steps if len(steps) <= 6 else [*steps[:3], *steps[-3:]])
    ]
    data = [tensors for tensors in data if all(np.isfinite(tensor.size).all() for tensor in tensors)]
    return fit_assembly(data, side.precision) if data and all(data) else None


def _telling_entries(gradients: Array, rng: np.random.Generator) -> Array:
    """Picks some at random, and some of every size: small gradients show epsilon, and large ones a clip."""
    ranked = np.argsort(np.abs(gradients).max(axis=0))
    moving = ranked[gradients[:, ranked].any(axis=0)]
    if not moving.size:
        return ranked[:SAMPLED_ENTRIES]
    of_every_size = moving[np.geomspace(1, len(moving), SAMPLED_ENTRIES).astype(int) - 1]
    return np.union1d(rng.permutation(ranked)[:SAMPLED_ENTRIES], of_every_size)


def global_norm(step: Step) -> float:
    return math.hypot(*(entry.norm for entry in step.tensors.values()))


def _gradients(layer: Layer, step: Step, uses: Sequence[Use]) -> list[TensorGradient]:
    found = []
    is_summed = layer.design.kind == "dense" and np.prod(layer.shape) <= LARGEST_SUMMED
    for name, tensor in layer.tensors.items() if is_summed else ():
        count = tensor.count(step.order)
        if not count or tensor.steps[count - 1][0] is not step:
            continue
        entry, since = tensor.steps[count - 1][1], tensor.steps[count - 2][0].order if count > 1 else -1
        sums = {kind: np.zeros(entry.shape) for kind in ("own", "other", "target", "size")}
        for use in uses:
            for gradient in (
                use.call.gradients if use.layer is layer and use.within.weights != "target" else ()
            ):
                if since < gradient.order < step.order:
                    outer = gradient.values.load().astype(float)
                    inner = load(use.call.input).astype(float).T if name == "kernel" else np.ones(len(outer))
                    role = use.within.role
                    sums[
                        "target"
                        if role == "target"
                        else "other"
                        if role == "policy" and use.within.fed_by
                        else "own"
                    ] += inner @ outer
                    sums["size"] += np.abs(inner) @ np.abs(outer)
        previous = load(tensor.steps[count - 2][1].gradient) if count > 1 else np.zeros(entry.shape)
        given, weights = load(entry.gradient).astype(float), load(entry.old).astype(float)
        found.append(
            TensorGradient(given, **sums, previous=previous, weights=weights, global_norm=global_norm(step))
        )
    return found
