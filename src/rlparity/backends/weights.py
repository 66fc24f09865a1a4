"""Torch modules and Keras models as the contract's named weights, and back. Imports neither framework."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

# What Keras calls a parameter -> the kind of layer, and the contract's name for the parameter.
KERAS_PARAMETERS = {
    "kernel": ("", "kernel"),
    "bias": ("", "bias"),
    "gamma": ("norm", "scale"),
    "beta": ("norm", "bias"),
}


def named_weights(networks: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
    """Copies of the weights of {"actor": module or model, "critic": ..., "target_actor": ..., ...}.

    Dense layers are numbered in the order in which the network holds them, as in `actor/0/kernel`.
    Normalisation layers give `actor/norm0/scale` and `actor/norm0/bias`.
    """
    return {
        name: np.array((tensor if hasattr(tensor, "assign") else tensor.cpu()).numpy(), order="C")
        for name, tensor in _tensors(networks)
    }


def load_named_weights(networks: Mapping[str, Any], weights: Mapping[str, NDArray[Any]]) -> None:
    """The reverse of `named_weights`. It writes in place, so optimisers keep their parameters."""
    tensors = dict(_tensors(networks))
    for name, tensor in tensors.items():
        if name not in weights or weights[name].shape != tuple(tensor.shape):
            raise ValueError(f"the weights need {name} with shape {tuple(tensor.shape)}")
    for name, tensor in tensors.items():
        if hasattr(tensor, "assign"):
            tensor.assign(weights[name])
        else:
            tensor.copy_(tensor.new_tensor(weights[name]))


def _tensors(networks: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for network, model in networks.items():
        if not hasattr(model, "get_config") and not hasattr(model, "named_modules"):
            raise TypeError(f"the {network} is a {type(model).__name__}, not a torch module or a Keras model")
        tensors = _keras_tensors(model) if hasattr(model, "get_config") else _torch_tensors(model)
        yield from ((f"{network}/{name}", tensor) for name, tensor in tensors)


def _torch_tensors(model: Any) -> Iterator[tuple[str, Any]]:
    """Views of the parameters: torch stores a kernel as (out, in)."""
    from torch import nn

    layers: Counter[str] = Counter()
    for path, layer in model.named_modules():
        parameters = {name: tensor.detach() for name, tensor in layer.named_parameters(recurse=False)}
        if isinstance(layer, nn.Linear | nn.LayerNorm) and "weight" in parameters:
            kind, weight = ("" if isinstance(layer, nn.Linear) else "norm"), parameters.pop("weight")
            path = f"{kind}{layers[kind]}"
            layers[kind] += 1
            parameters = ({"scale": weight} if kind else {"kernel": weight.T}) | parameters
        yield from ((f"{path}/{name}".lstrip("/"), tensor) for name, tensor in parameters.items())


def _keras_tensors(model: Any) -> Iterator[tuple[str, Any]]:
    """Keras numbers its layers' names across all models, so only a variable's own name is used."""
    seen: Counter[str] = Counter()
    for variable in model.weights:
        own = variable.name.rpartition("/")[2].partition(":")[0]
        kind, name = KERAS_PARAMETERS.get(own, ("other", own))
        seen[own] += 1
        yield f"{kind}{seen['kernel' if own == 'bias' else own] - 1}/{name}", variable
