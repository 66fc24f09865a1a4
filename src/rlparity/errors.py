"""Errors whose message is all that the user needs: they are shown without a traceback."""

import difflib
import traceback
from collections.abc import Iterable
from pathlib import Path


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
    """An exception from other people's code, with the last few of their frames."""
    package = Path(__file__).parent
    frames = [
        f"\n  at {frame.filename}:{frame.lineno} in {frame.name}"
        for frame in traceback.extract_tb(error.__traceback__)
        if not Path(frame.filename).is_relative_to(package) and not frame.filename.startswith("<")
    ]
    return f"{type(error).__name__}: {error}{''.join(frames[-5:])}"
