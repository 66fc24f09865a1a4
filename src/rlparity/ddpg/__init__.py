"""HER+DDPG."""

from rlparity.algorithm import Algorithm
from rlparity.ddpg.config import PRESETS, DdpgConfig
from rlparity.ddpg.shadow import record_rollout, record_twin
from rlparity.ddpg.training import record_training

DDPG = Algorithm(
    config_type=DdpgConfig,
    presets=PRESETS,
    jobs={"rollout": record_rollout, "twin": record_twin, "train": record_training},
)
