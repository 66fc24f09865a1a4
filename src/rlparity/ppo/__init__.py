"""PPO, with a Gaussian or a categorical policy."""

from rlparity.algorithm import Algorithm
from rlparity.ppo.audit import record_replay
from rlparity.ppo.closed_loop import record_rollout, record_twin
from rlparity.ppo.config import PRESETS, PpoConfig
from rlparity.ppo.contract import Spec
from rlparity.ppo.diagnosis import record_probes, record_update
from rlparity.ppo.refusals import record_playable, record_refusals
from rlparity.ppo.structure import record_doctor, record_structure
from rlparity.ppo.training import record_training

CAUSES = {
    "structure": "initialiser repeated-initial-weights output-shape",
    "replay": "reset-observation aliased-observation unwritten-slot",
    "update": "hidden-activation log-prob-reduction discount gae-lambda gae-bootstrap gae-done-shift "
    "timeout-as-terminal terminals-ignored advantage-normalisation task-leak clip-range value-clipping "
    "value-weight loss-reduction entropy-term schedule-offset gradient-clipping stale-gradients "
    "learning-rate adam-epsilon-placement adam-epsilon adam-betas weight-decay",
    "rollout": "noisy-evaluation action-scale",
    "twin": "lr-schedule",
    "curves": "collapse",
}

PPO = Algorithm(
    config_type=PpoConfig,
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
