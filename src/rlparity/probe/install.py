"""Puts each part of the probe in place, once the script imports the library that it watches."""

import faulthandler
import importlib
import os
import re
import signal
from functools import partial
from pathlib import Path
from typing import Any

from . import randomness, threads
from .environments.taps import tap_environments
from .hooks import Unsupported, after_import
from .light import LightProbe
from .lockstep import Lockstep
from .log import RunLog
from .observer import Observer
from .recorder import Recorder
from .refusals import refuse_what_is_out_of_reach
from .rewards import Search
from .stream.follower import Follower
from .stream.leader import Leader

# A library, and the module and function that tap it.
TAPS = {
    "torch": ("torch.taps", "tap_torch"),
    "tensorflow": ("tensorflow.taps", "tap_tensorflow"),
    "keras": ("keras.taps", "tap_keras"),
    "tf_keras": ("keras.taps", "tap_tf_keras"),
    "jax": ("jax.taps", "tap_jax"),
    "flax.linen": ("jax.layers", "tap_linen"),
    "flax.nnx": ("jax.layers", "tap_nnx"),
    "optax._src.base": ("jax.taps", "tap_transformations"),
    "optax": ("jax.taps", "tap_optax"),
}
# The oldest release of each library that the taps have been run on.
OLDEST = {
    "gymnasium": "0.29",
    "gym": "0.21",
    "torch": "2.4",
    "tensorflow": "2.18",
    "keras": "3.8",
    "jax": "0.4.35",
    "flax": "0.10",
    "optax": "0.2.4",
}


def install(job: dict[str, Any]) -> RunLog:
    faulthandler.register(signal.SIGUSR1, (Path(job["folder"]) / "stack.txt").open("w"))
    if job["light"]:
        return LightProbe(job)
    recorder = recorder_class(job)(job)
    if job["seeks_rewards"]:
        recorder.before_step = Search(recorder).at_step
    os.register_at_fork(after_in_child=recorder.detach)
    randomness.serve_python_and_numpy(recorder)
    for library in OLDEST:
        after_import(library, _require_supported)
    tap_environments(recorder)
    refuse_what_is_out_of_reach(recorder)
    threads.take_turns()
    for library, (module, function) in TAPS.items():
        after_import(library, partial(_tap, module, function, recorder))
    return recorder


def recorder_class(job: dict[str, Any]) -> type[Recorder]:
    if job["stream"]:
        return Leader if job["stream"]["leads"] else Follower
    return Observer if job["expected"] is None else Lockstep


def _require_supported(library: Any) -> None:
    def numbers(version: str) -> list[int]:
        return [int(number) for number in re.findall(r"\d+", version)[:3]]

    name, version = library.__name__, str(library.__version__)
    if numbers(version) < numbers(OLDEST[name]):
        supported = f"rlparity follows {name} from {OLDEST[name]} on"
        raise Unsupported(f"imports {name} {version}, and {supported}; upgrade it in that Python")


def _tap(module: str, function: str, recorder: Recorder, library: Any) -> None:
    getattr(importlib.import_module(f".{module}", __package__), function)(recorder, library)
