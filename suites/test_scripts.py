"""What must hold between plain training scripts, which know nothing of rlparity."""

import importlib.util
import shlex
import sys
from pathlib import Path

import pytest

import rlparity

pytestmark = pytest.mark.crossframework

SCRIPTS = Path(__file__).parents[1] / "fixtures" / "scripts"


def test_scripts_for_her_on_fetch_reach_do_the_same(rlparity_diff, scripts):
    a, b = (shlex.join([sys.executable, str(SCRIPTS / f"her_{framework}.py")]) for framework in scripts)
    # CI follows one pair to its end, and the nightly matrix the others.
    rlparity_diff(a, b, updates=None if set(scripts) == {"torch", "keras"} else 200)


def garage_scripts(*arguments):
    """The TensorFlow side, with `arguments`, and the torch side."""
    if not importlib.util.find_spec("garage"):
        pytest.skip("garage is not installed; docs/commands.md says how to install it")
    return (
        shlex.join([sys.executable, str(SCRIPTS / "garage_tensorflow.py"), *arguments]),
        shlex.join([sys.executable, str(SCRIPTS / "garage_torch.py")]),
    )


def test_scripts_of_garage_differ_in_exactly_the_known_ways(rlparity_diff):
    """Their critics cannot be paired, so they cannot run in lockstep."""
    result = rlparity.diff(*garage_scripts(), out=rlparity_diff.next_folder())
    causes = sorted(found.cause for found in result.findings)
    assert causes == ["adam-epsilon-placement", "critic-action-layer", "initialiser"], result.text
    assert all("/garage/" in found.origin[side]["at"] for found in result.findings for side in "ab")
    assert "both follow Glorot, but draw from different distributions" in result.text
    assert any("neither script relabels" in note for note in result.notes)


def test_scripts_of_garage_with_equal_critics_differ_in_nothing_else(rlparity_diff):
    allow = [
        "initialiser | the initial weights | scheme Glorot against Glorot",
        "adam-epsilon-placement | the step of the actor and the step of the critic"
        " | early_epsilon yes against no",
        # All of TensorFlow's layers draw from one seed, so those of one shape start identical.
        "repeated-initial-weights | the initial weights | code tf.compat.v1.layers.dense(inputs=l_hid,"
        "units=hidden_size,activation=hidden_nonlinearity,kernel_initializer=hidden_w_init,"
        "bias_initializer=hidden_b_init,name='hidden_{}'.format(idx)) against nn.Linear(prev_size,size)",
    ]
    rlparity_diff(*garage_scripts("--action-layer", "0"), updates=20, allow=allow)
