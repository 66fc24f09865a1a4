"""The adapter agrees with garage. test_libraries.py runs this in a process of its own."""

import gymnasium
import numpy as np
import pytest

from rlparity.backends.garage.shared import GarageBuffer, GarageEnvironment
from rlparity.experimental import TrainerSpec

env = GarageEnvironment(lambda: gymnasium.make("tasks:TruncatesEarly-v0"))
env.reset()
assert env.step(np.ones(2, np.float32)).timeout
with pytest.raises(RuntimeError, match="truncated after 1 steps, but garage's samplers play on to 12"):
    env.step(np.ones(2, np.float32))

spec = TrainerSpec(seed=0, her_k=4, buffer_size=120, make_env=lambda: gymnasium.make("tasks:PointReach-v0"))
buffer, state = GarageBuffer(spec), spec.make_env().reset(seed=0)[0]
for step in range(spec.buffer_size):
    ends = step % 12 == 11
    buffer.add(state, np.full(2, step, np.float32), 0.0, state, ends, ends)
rows = buffer.sample(20_000)
assert len(np.unique(rows["actions"])) == spec.buffer_size  # it counts steps, not their relabelled copies
assert not rows["terminals"].any()  # a terminal state at the time limit is a timeout
print("all hold")
