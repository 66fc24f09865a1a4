"""The algorithms by the names that configs give them."""

from rlparity.algorithms.ddpg import Ddpg
from rlparity.algorithms.ppo import Ppo
from rlparity.algorithms.skeleton import AnyAlgorithm

ALGORITHMS: dict[str, type[AnyAlgorithm]] = {"ddpg": Ddpg, "ppo": Ppo}
