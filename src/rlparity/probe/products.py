"""Taps a layer that no class holds: a product with a variable, to which the next operation may add a bias."""

from collections.abc import Callable, Sequence
from typing import Any

from .callbacks import Callbacks, Weights
from .layers import Layer, Layout
from .storage import Array

AWAITS_A_BIAS = "_rlparity_awaits_a_bias"  # an attribute of a product


def flat_bias(array: Array) -> dict[str, Array]:
    return {"bias": array.reshape(-1)}


class Products:
    """Whether a bias follows is not known when the product is made.

    So the product waits for its bias. A run says for which kernels none came, and is made again with the
    products of those tapped at once.
    """

    def __init__(self, callbacks: Callbacks, tap_sums: Callable[[], None]) -> None:
        """`tap_sums` is called at the first product, so that other scripts do not pay for it."""
        self._callbacks, self._before_the_first = callbacks, [tap_sums]
        self._numbers: dict[int | None, int] = {}  # of the kernels, which are the same in every run

    def product(
        self, layer: Layer, input: Any, kernel: tuple[Any, Layout], compute: Callable[..., Any]
    ) -> Any:
        """`compute` takes the input and the kernel."""
        while self._before_the_first:
            self._before_the_first.pop()()
        recorder = self._callbacks.recorder
        if layer.identity not in self._numbers:
            self._numbers[layer.identity] = len(self._numbers)
            recorder.without_bias.add(self._numbers[layer.identity])
        if (number := self._numbers[layer.identity]) in recorder.job["without_bias"]:
            return self._tapped(layer, input, [kernel], compute)
        output = compute(input, kernel[0])

        def with_bias(bias: Any, add: Callable[[Any], Any]) -> Any:
            recorder.without_bias.discard(number)
            return self._tapped(
                layer, input, [kernel, (bias, flat_bias)], lambda *given: add(compute(*given))
            )

        setattr(output, AWAITS_A_BIAS, with_bias)
        return output

    def _tapped(self, layer: Layer, input: Any, weights: Weights, compute: Callable[..., Any]) -> Any:
        if layer.kind == "dense":
            return self._callbacks.dense(layer, input, weights, compute)
        return self._callbacks.call(layer, [input], weights, lambda input: [compute(input, weights[0][0])])[0]

    def sum(
        self, operands: Sequence[Any], is_variable: Callable[[Any], object], add: Callable[..., Any]
    ) -> Any:
        product, bias = operands if hasattr(operands[0], AWAITS_A_BIAS) else operands[::-1]
        if not hasattr(product, AWAITS_A_BIAS) or self._callbacks.recorder.paused or not is_variable(bias):
            return add(*operands)
        if tuple(bias.shape) not in ((product.shape[-1],), (1, product.shape[-1])):
            return add(*operands)
        return getattr(product, AWAITS_A_BIAS)(bias, lambda product: add(product, bias))
