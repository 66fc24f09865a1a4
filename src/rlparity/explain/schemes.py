"""The standard schemes of initial weights, which `--allow initialiser` accepts in place of each other."""

import math
from collections.abc import Sequence

import numpy as np
import scipy

from rlparity.core.records import Array
from rlparity.explain.initialiser import initial_scheme, root_mean_square
from rlparity.explain.samples import FALSE_ALARM_RATE

GAINS = (1, math.sqrt(2), 5 / 3)  # for no activation, for relu and for tanh
DEFAULT = "a framework's default"


def _deviations(kind: str, name: str, kernel_shape: Sequence[int]) -> dict[str, list[float]]:
    window, inputs, outputs = math.prod(kernel_shape[:-2]), *(1, *kernel_shape)[-2:]
    fan_in, fan_out = window * inputs, window * outputs
    if kind == "embedding":  # in torch, Flax and Keras
        return {DEFAULT: [1, outputs**-0.5, 0.05 / math.sqrt(3)]}
    gates = {"GRU": 3, "LSTM": 4}.get(kind, 1)
    of_torch = {DEFAULT: [(3 * (outputs if gates > 1 else fan_in)) ** -0.5]}
    if "bias" in name:
        return of_torch
    # Keras draws all gates as one kernel, so that one gate is only a part of an orthogonal matrix.
    return of_torch | {
        "Glorot": [(2 / (fan_in + count * fan_out)) ** 0.5 for count in {1, gates}],
        "LeCun": [fan_in**-0.5],
        "He": [(2 / fan) ** 0.5 for fan in (fan_in, fan_out)],
        "orthogonal": [(gates * outputs) ** -0.5] if gates > 1 else [],
    }


def schemes_of(tensor: Array, kind: str, name: str, kernel_shape: Sequence[int]) -> list[str]:
    """Returns the standard schemes that may have drawn a tensor of a layer. A small one fits several."""
    draw, number, *_ = initial_scheme(tensor)
    if draw == "constant" and (tensor.size > 1 or number == 0):
        is_usual = (
            number == 0 if "bias" in name and "forget" not in name else number in (0, 1) and tensor.ndim == 1
        )
        return [DEFAULT] if is_usual else []
    if draw == "orthogonal":
        return ["orthogonal"] if any(math.isclose(number, gain, rel_tol=0.01) for gain in GAINS) else []
    low, high = np.sqrt(
        scipy.stats.chi2.ppf([FALSE_ALARM_RATE, 1 - FALSE_ALARM_RATE], tensor.size) / tensor.size
    )
    size, deviations = root_mean_square(tensor), _deviations(kind, name, kernel_shape)
    fitting = [scheme for scheme, own in deviations.items() if any(low <= size / one <= high for one in own)]
    # A single row or column of an orthogonal matrix shows only by its length.
    is_a_unit = tensor.ndim > 1 and any(
        math.isclose(np.linalg.norm(tensor), gain, rel_tol=1e-3) for gain in GAINS
    )
    return [*fitting, "orthogonal"] if is_a_unit else fitting
