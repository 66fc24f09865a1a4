"""The algorithms that `check` knows. skeleton.py is what they share; ddpg/ and ppo/ hold what differs."""

from rlparity.algorithms.ddpg import Ddpg
from rlparity.algorithms.ppo import Ppo
from rlparity.algorithms.skeleton import AnyAlgorithm

ALGORITHMS: dict[str, type[AnyAlgorithm]] = {"ddpg": Ddpg, "ppo": Ppo}
