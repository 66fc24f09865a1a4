"""Errors whose message is all that the user needs: they are shown without a traceback."""

import difflib
import sysconfig
import traceback
from collections.abc import Iterable
from pathlib import Path

FRAMES_SHOWN = 5


class RlparityError(Exception):
    """Bad input, or a backend that crashed: exit status 2."""


def unknown_name(kind: str, name: str, known: Iterable[str], hint: str = "") -> RlparityError:
    """The error for a misspelt name: the nearest valid one, or else `hint` or the whole list."""
    by_lowercase = {choice.lower(): choice for choice in known}
    nearest = difflib.get_close_matches(name.lower(), by_lowercase, n=1)
    if nearest:
        return RlparityError(f"unknown {kind} {name!r}; did you mean {by_lowercase[nearest[0]]!r}?")
    hint = hint or f"choose from {', '.join(by_lowercase.values())}"
    return RlparityError(f"unknown {kind} {name!r}; {hint}")


def describe_exception(error: BaseException) -> str:
    """An exception from other people's code, with a few of their frames."""
    frames = [
        (frame.filename, frame.lineno, frame.name) for frame in traceback.extract_tb(error.__traceback__)
    ]
    return f"{type(error).__name__}: {error}{show_frames(frames)}"


def show_frames(frames: Iterable[tuple[str, object, str]]) -> str:
    """The user's last few, however deep in a library the trouble lies, and the innermost."""
    package = Path(__file__).parents[1]
    libraries = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
    theirs = [
        frame for frame in frames if not (Path(frame[0]).is_relative_to(package) or frame[0].startswith("<"))
    ]
    own = [
        frame for frame in theirs if not any(Path(frame[0]).is_relative_to(folder) for folder in libraries)
    ]
    shown = dict.fromkeys([*(own or theirs)[-FRAMES_SHOWN:], *theirs[-1:]])
    return "".join(f"\n  at {file}:{line} in {function}" for file, line, function in shown)
