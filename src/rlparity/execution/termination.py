"""Leaves no process behind, however rlparity ends."""

import contextlib
import fcntl
import os
import signal
import subprocess
import threading
from collections.abc import Iterator, Sequence
from typing import IO, Any

# `timeout`, SLURM and CI runners send the first, and a terminal that closes the second.
ENDING_SIGNALS = (signal.SIGTERM, signal.SIGHUP)


class Terminated(KeyboardInterrupt):
    """One of the `ENDING_SIGNALS` arrived, which is its argument."""


@contextlib.contextmanager
def unwinding_on_sigterm() -> Iterator[None]:
    """Makes these signals unwind the program, as Ctrl-C does, unless it has a handler of its own.

    The signal then ends the process, unless `Terminated` was caught inside.
    """
    in_main_thread = threading.current_thread() is threading.main_thread()
    ours = [
        ending for ending in ENDING_SIGNALS if in_main_thread and signal.getsignal(ending) == signal.SIG_DFL
    ]

    def handle(handler: Any) -> None:
        for ending in ours:
            signal.signal(ending, handler)

    def unwind(ending: int, _frame: object) -> None:
        handle(lambda *_frame: None)  # `timeout` sends it twice
        raise Terminated(ending)

    handle(unwind)
    try:
        yield
    except Terminated as terminated:
        if terminated.args[0] in ours:
            handle(signal.SIG_DFL)
            signal.raise_signal(terminated.args[0])
        raise
    finally:
        handle(signal.SIG_DFL)


def start_tied(
    arguments: Sequence[Any], pass_fds: Sequence[int] = (), **options: Any
) -> tuple[subprocess.Popen[Any], IO[bytes]]:
    """Starts a process, and returns it with a lifeline. Once that closes, the kernel ends its group.

    The lifeline closes however this process ends, and the kernel needs no help from the other, which may be
    inside a native call. Ctrl-C does not reach it, so a script cannot take that for a cue to save and exit.
    """
    their_end, lifeline = map(open, os.pipe(), ("rb", "wb"))
    with their_end, contextlib.ExitStack() as on_failure:
        on_failure.enter_context(lifeline)
        process = subprocess.Popen(
            arguments, pass_fds=[their_end.fileno(), *pass_fds], start_new_session=True, **options
        )
        fcntl.fcntl(their_end, fcntl.F_SETOWN, -process.pid)
        if hasattr(fcntl, "F_SETSIG"):  # elsewhere it is SIGIO, which a process could ignore
            fcntl.fcntl(their_end, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(their_end, fcntl.F_SETFL, os.O_ASYNC)
        on_failure.pop_all()
    return process, lifeline
