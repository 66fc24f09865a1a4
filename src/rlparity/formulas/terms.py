"""What every family of losses says of a script, so that nothing above needs to know the algorithm."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rlparity.explain.fits import Fit
from rlparity.probe.storage import Array
from rlparity.training.layers import Network
from rlparity.training.passes import Pass, Use


@dataclass(frozen=True, kw_only=True)
class Term:
    """One term of a loss. It stands for the other script's term of the same name and network."""

    name: str
    network: Network  # that it trains
    passes: Sequence[Pass]  # of that network, and so none for a parameter outside any layer
    uses: Sequence[Use]  # at whose outputs its gradient shows
    fit: Fit[Any] | None
    recipe: Mapping[str, Any] = field(default_factory=dict)
    gradient: str = "its gradient"
    has_rewards: bool = False  # it is made of the environment's rewards and endings
    has_rollout: bool = False  # it is made of values that were worked out while acting
    is_exact: bool = True  # the fit leaves no part of it open
    shaped_by: tuple[str, ...] = ()  # the causes and stages that change its gradient too
    # A gradient that only has a sign can confirm another script's formula, but not measure one.
    confirm: Callable[[Any], Fit[Any] | None] = lambda formula: None
    # Another cause may give the very same gradients as one that is named. This words it.
    rival: Callable[[str | None, Mapping[str, Any]], str | None] = lambda cause, values: None
    steady_rows: Callable[[Pass], Array] = lambda one: np.ones(
        1, bool
    )  # which float32 does not round too much
