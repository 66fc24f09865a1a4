"""Makes SIGTERM, which `timeout`, SLURM and CI runners send, unwind the program as Ctrl-C does."""

import contextlib
import signal
import threading
from collections.abc import Iterator


class Terminated(KeyboardInterrupt):
    """SIGTERM arrived."""


@contextlib.contextmanager
def unwinding_on_sigterm() -> Iterator[None]:
    """The signal then ends the process, unless `Terminated` was caught inside. A program's handler stays."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    if not in_main_thread or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return

    def unwind(*_frame: object) -> None:
        signal.signal(signal.SIGTERM, lambda *_frame: None)  # `timeout` sends it twice
        raise Terminated

    signal.signal(signal.SIGTERM, unwind)
    try:
        yield
    except Terminated:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)
        raise
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
