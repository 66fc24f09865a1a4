"""What the PyTorch learners share."""

import functools
import itertools
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

RELU = functools.partial(nn.ReLU, inplace=True)


def mlp(
    sizes: tuple[int, ...],
    output: nn.Module,
    dtype: torch.dtype,
    generator: torch.Generator,
    hidden: Callable[[], nn.Module] = RELU,
) -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs in itertools.pairwise(sizes):
        linear = nn.Linear(inputs, outputs, dtype=dtype)
        nn.init.xavier_uniform_(linear.weight, generator=generator)
        nn.init.zeros_(linear.bias)
        layers += [linear, hidden()]
    return nn.Sequential(*layers[:-1], output)


class OnDevice:
    devices = ("cpu", "cuda")

    @staticmethod
    def cannot_honour(settings: Mapping[str, Any]) -> dict[str, str]:
        if settings["device"] == "cpu" or torch.cuda.is_available():
            return {}
        return {"device": f"torch {torch.__version__} finds no GPU; it needs one, and a build with CUDA"}
