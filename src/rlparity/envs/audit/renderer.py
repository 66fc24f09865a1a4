"""Finds a way for MuJoCo to render without a screen."""

import functools
import os
import subprocess
import sys

from rlparity.calls import IMPORT, posted

TRIAL = """
import mujoco
(context := mujoco.GLContext(8, 8)).make_current()
mujoco.MjrContext(mujoco.MjModel.from_xml_string("<mujoco/>"), 100)
"""


@functools.cache
def choose_renderer() -> str | None:
    """MuJoCo reads its choice when it is imported, and a renderer that fails may abort the process."""
    asked = os.environ.get("MUJOCO_GL")
    for name in [asked] if asked else ["osmesa", "egl", "glfw"]:
        environment = os.environ | {"MUJOCO_GL": name}
        with posted(IMPORT):
            trial = subprocess.run(
                [sys.executable, "-P", "-c", TRIAL], env=environment, capture_output=True, check=False
            )
        if trial.returncode == 0:
            os.environ["MUJOCO_GL"] = name
            return name
    os.environ["MUJOCO_GL"] = "disable"
    return None
