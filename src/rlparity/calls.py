"""Calls into users' code. A worker posts each where its parent can see it, even if the call never returns."""

import contextlib
import faulthandler
import itertools
import mmap
import re
import signal
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from rlparity.errors import RlparityError, describe_exception
from rlparity.records import Stopped

BOARD, BOARD_SIZE = "call.txt", 64
STACK, SHOW_STACK = "stack.txt", signal.SIGUSR1
IMPORT = "the import"

T = TypeVar("T")

_board: bytearray | mmap.mmap = bytearray(BOARD_SIZE)
_numbers = itertools.count()


def post_calls_in(folder: Path) -> None:
    """In shared memory, since training makes tens of thousands of calls."""
    global _board
    with (folder / BOARD).open("r+b") as file:
        _board = mmap.mmap(file.fileno(), BOARD_SIZE)
    # Written in C, so it also answers from a call that never releases the interpreter.
    faulthandler.register(SHOW_STACK, (folder / STACK).open("w"), all_threads=False)


@contextlib.contextmanager
def posted(call: str) -> Iterator[None]:
    _board[:] = f"{next(_numbers)} {call}".encode().ljust(BOARD_SIZE)
    try:
        yield
    finally:
        _board[:] = b" " * BOARD_SIZE


def guarded(name: str, call: Callable[[], T], own_errors: bool = False) -> T:
    """Lets no raw exception back. `own_errors` says that an `RlparityError` already names its cause."""
    try:
        with posted(name):
            return call()
    except (Exception, SystemExit) as error:
        if isinstance(error, Stopped) or (own_errors and isinstance(error, RlparityError)):
            raise
        raise RlparityError(f"{name} raised {describe_exception(error)}") from error


def still_working() -> None:
    """Restarts the clock of the call in progress, which for a Trainer is a whole run."""
    if call := _board[:].partition(b" ")[2].strip():
        _board[:] = (b"%d %s" % (next(_numbers), call)).ljust(BOARD_SIZE)


def call_in_progress(folder: Path) -> tuple[str, str]:
    """Its number and its name; both are empty between calls."""
    number, _, call = (folder / BOARD).read_text().strip().partition(" ")
    return number, call


def read_stack(folder: Path) -> list[tuple[str, str, str]]:
    """File, line and function, from the outermost frame in."""
    return re.findall(r'File "(.*)", line (\d+) in (.*)', (folder / STACK).read_text())[::-1]
