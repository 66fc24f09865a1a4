"""HER+DDPG."""

from rlparity.algorithm import Algorithm
from rlparity.ddpg.audit import record_replay
from rlparity.ddpg.closed_loop import record_rollout, record_twin
from rlparity.ddpg.config import PRESETS, DdpgConfig
from rlparity.ddpg.contract import Spec
from rlparity.ddpg.diagnosis import record_probes, record_update
from rlparity.ddpg.doctor import record_doctor
from rlparity.ddpg.refusals import record_playable, record_refusals
from rlparity.ddpg.structure import record_structure
from rlparity.ddpg.training import record_training

CAUSES = {
    "structure": "critic-action-layer initialiser repeated-initial-weights output-activation target-init",
    "replay": "no-relabelling stale-reward future-index timeout-as-terminal reset-observation "
    "aliased-observation unwritten-slot exploration-noise episode-length",
    "update": "adam-epsilon-placement adam-epsilon adam-betas learning-rate discount tau weight-decay "
    "loss-broadcast loss-reduction critic-loss gradient-clipping stale-gradients target-not-detached "
    "update-order target-frozen target-period target-clip action-l2 terminals-ignored",
    "rollout": "noisy-evaluation action-scale",
    "twin": "lr-schedule",
    "curves": "collapse",
}

DDPG = Algorithm(
    config_type=DdpgConfig,
    presets=PRESETS,
    learner_keys=Spec.__annotations__.keys(),
    jobs={
        "playable": record_playable,
        "refusals": record_refusals,
        "structure": record_structure,
        "replay": record_replay,
        "update": record_update,
        "probes": record_probes,
        "rollout": record_rollout,
        "twin": record_twin,
        "train": record_training,
        "doctor": record_doctor,
    },
    causes={cause: rung for rung, causes in CAUSES.items() for cause in causes.split()},
)
