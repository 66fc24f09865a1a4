"""What must hold between plain training scripts, which know nothing of rlparity."""

import shlex
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.crossframework

SCRIPTS = Path(__file__).parents[1] / "fixtures" / "scripts"


def test_scripts_for_her_on_fetch_reach_do_the_same(rlparity_diff, scripts):
    a, b = (shlex.join([sys.executable, str(SCRIPTS / f"her_{framework}.py")]) for framework in scripts)
    # CI follows one pair to its end, and the nightly matrix the others.
    rlparity_diff(a, b, updates=None if set(scripts) == {"torch", "keras"} else 200)
