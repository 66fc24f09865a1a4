"""What the taps cannot follow is refused by name at its first use, and not after a long wait."""

import pytest
from script_faults import command

# The probe knows a library by its module and its base class, so an empty one of that name shows it.
LIBRARIES = {
    "gymnax": ("gymnax/environments/environment.py", "Environment", "reset"),
    "Brax": ("brax/envs/base.py", "Env", "reset"),
    "dm_env": ("dm_env/__init__.py", "Environment", "reset"),
    "Haiku": ("haiku/_src/module.py", "Module", "__call__"),
}
WRAPPED = """
import gymnasium.envs.classic_control

class Wrapped(gymnasium.envs.classic_control.CartPoleEnv):
    def reset(self, **options):
        Own().reset()
        return super().reset(**options)

env = Wrapped()
env.reset()
env.step(0)
"""


@pytest.fixture
def inspect(rlparity, tmp_path):
    def run(name, use):
        file, base, method = LIBRARIES[name]
        (tmp_path / file).parent.mkdir(parents=True)
        (tmp_path / file).write_text(f"class {base}: pass")
        module = file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        source = f"from {module} import {base}\nclass Own({base}):\n    def {method}(self): pass\n{use}"
        (tmp_path / "train.py").write_text(source)
        return rlparity("inspect", command(tmp_path / "train.py"))

    return run


@pytest.mark.parametrize("name", LIBRARIES)
def test_a_library_out_of_reach_is_refused_at_the_line_that_uses_it(inspect, name):
    finished = inspect(name, f"Own().{LIBRARIES[name][2]}()\nimport time; time.sleep(600)")
    assert (finished.status, f"uses {name}, whose" in finished.err) == (2, True)
    assert "train.py:4" in finished.err


def test_it_may_run_inside_an_environment_that_is_followed(inspect):
    finished = inspect("dm_env", WRAPPED)
    assert "made 1 steps" in finished.err
