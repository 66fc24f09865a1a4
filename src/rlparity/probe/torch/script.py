"""Runs TorchScript as the Python that it was made from, since compiled layers would go round the taps.

A script can still export it and load it again. What it exports is thrown away with the scratch folder, so the
file only has to name a module that this process keeps.
"""

import copy
import functools
import inspect
import os
from collections.abc import Callable
from typing import Any

import torch

from ..hooks import wrap
from ..recorder import Recorder
from ..sites import caller, owner

STAND_IN = b"rlparity keeps TorchScript number "
_exported: dict[bytes, Any] = {}


def run_as_python(recorder: Recorder) -> None:
    torch.jit._state.disable()
    for name in ("script", "trace", "trace_module"):
        wrap(torch.jit, name, functools.partial(_compile, recorder))
    for name in ("freeze", "optimize_for_inference"):
        wrap(torch.jit, name, _optimise)
    wrap(torch.jit, "save", _save)
    wrap(torch.jit, "load", _load)
    # The real one compiles the layers of any class that derives from it.
    vars(torch.jit)["ScriptModule"] = type("ScriptModule", (torch.nn.Module,), {"save": _export})


def _compile(recorder: Recorder, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if owner(caller()) == "user":
        recorder.turn_off("TorchScript")
    code = original(*args, **kwargs)
    if inspect.isfunction(code):
        vars(code)["save"] = functools.partial(_export, code)
    if _is_compiled(code) or not isinstance(code, torch.nn.Module):
        return code
    # The copy shares the weights, and leaves a method `save` of the user's own as it is.
    stand_in = copy.copy(code)
    vars(stand_in)["save"] = functools.partial(_export, stand_in)
    return stand_in


def _optimise(original: Callable[..., Any], module: Any, /, *args: Any, **kwargs: Any) -> Any:
    return original(module, *args, **kwargs) if _is_compiled(module) else copy.deepcopy(module)


def _save(original: Callable[..., Any], m: Any, f: Any, *args: Any, **kwargs: Any) -> Any:
    return original(m, f, *args, **kwargs) if _is_compiled(m) else _export(m, f)


def _export(code: Any, f: Any, *_args: Any, **_kwargs: Any) -> None:
    content = b"%s%d" % (STAND_IN, len(_exported))
    _exported[content] = copy.deepcopy(code)
    if isinstance(f, (str, os.PathLike)):
        with open(f, "wb") as file:
            file.write(content)
    else:
        f.write(content)


def _load(original: Callable[..., Any], f: Any, *args: Any, **kwargs: Any) -> Any:
    if isinstance(f, (str, os.PathLike)):
        with open(f, "rb") as file:
            start = file.read(2 * len(STAND_IN))
    else:
        start = f.read(2 * len(STAND_IN))
        f.seek(-len(start), os.SEEK_CUR)
    return copy.deepcopy(_exported[start]) if start in _exported else original(f, *args, **kwargs)


def _is_compiled(code: Any) -> bool:
    return isinstance(code, (torch.jit._script.RecursiveScriptModule, torch.jit.ScriptFunction))
