"""garage 2021.3.0, unedited. This file is all that it needs to run on today's TensorFlow and torch."""

import os
import sys
import types
import warnings

# Keras 3 has no tf.compat.v1.layers. TensorFlow reads this once, when it is imported.
os.environ["TF_USE_LEGACY_KERAS"] = "1"
for unused in ("ray", "cma"):  # imported by samplers and algorithms that are not run here
    sys.modules.setdefault(unused, types.ModuleType(unused))

import garage.tf.algos.ddpg  # noqa: E402
import garage.torch.algos.ddpg  # noqa: E402
import garage.trainer  # noqa: E402


def _nothing(*_arguments: object, **_keywords: object) -> float:
    return 0.0


# It writes every object that a trainer can reach to a file, which takes minutes on today's frameworks.
garage.trainer.dump_json = _nothing
# It holds flattened observations to the unflattened space, and so warns in every TensorFlow update.
warnings.filterwarnings("ignore", "(?s)Observation .* is outside observation_space")
# Both DDPGs play 100 episodes at the start of an epoch. rlparity evaluates instead, alike on both sides.
for _ddpg in (garage.tf.algos.ddpg, garage.torch.algos.ddpg):
    _ddpg.obtain_evaluation_episodes = _ddpg.log_performance = _nothing
