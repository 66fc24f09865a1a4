"""Properties of one backend, run by test_backends.py in a process of its own: python FILE BACKEND."""

import sys

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from support import small_spec

from rlparity.algorithms.ddpg.contract import weight_shapes
from rlparity.algorithms.ddpg.reference import policy
from rlparity.backends import load_learner

Learner = load_learner("ddpg", sys.argv[1])
widths = st.integers(1, 6)
specs = st.builds(
    small_spec,
    obs_dim=widths,
    action_dim=widths,
    hidden_sizes=st.lists(widths, max_size=3).map(tuple),
    dtype=st.sampled_from(["float32", "float64"]),
    seed=st.integers(0, 2**20),
)


@settings(derandomize=True, deadline=None, max_examples=20, database=None)
@given(specs)
def weights_round_trip_as_copies_and_drive_the_actions(spec):
    rng, learner = np.random.default_rng(spec.seed), Learner(spec)
    weights = {name: rng.normal(size=shape).astype(spec.dtype) for name, shape in weight_shapes(spec).items()}
    handed_over = {name: tensor.copy() for name, tensor in weights.items()}
    learner.set_weights(handed_over)
    for tensor in (*handed_over.values(), *learner.get_weights().values()):
        tensor[...] = 0
    returned = learner.get_weights()
    assert returned.keys() == weights.keys()
    for name, tensor in weights.items():
        np.testing.assert_array_equal(returned[name], tensor, strict=True)
    observations = rng.normal(size=(3, spec.obs_dim)).astype(spec.dtype)
    tolerance = 100 * np.finfo(spec.dtype).eps
    np.testing.assert_allclose(
        learner.act(observations), policy(weights, observations), atol=tolerance, strict=True
    )


def initial_weights_follow_the_reference_and_the_seed():
    first, again, other = (
        Learner(small_spec(hidden_sizes=(64, 64, 64), seed=seed)).get_weights() for seed in (0, 0, 1)
    )
    for name, tensor in first.items():
        np.testing.assert_array_equal(tensor, again[name])
        np.testing.assert_array_equal(tensor, first[name.removeprefix("target_")])
        limit = np.sqrt(6 / sum(tensor.shape)) if name.endswith("kernel") else 0
        assert 0.8 * limit <= np.abs(tensor).max() <= limit
    square = [
        weights[f"{net}/{layer}/kernel"]
        for weights in (first, other)
        for net in ("actor", "critic")
        for layer in (1, 2)
    ]
    assert len({kernel.tobytes() for kernel in square}) == len(square)


weights_round_trip_as_copies_and_drive_the_actions()
initial_weights_follow_the_reference_and_the_seed()
print("all hold")
