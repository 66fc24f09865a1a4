"""One line on the terminal for all the scripts that are running."""

import shutil
import sys
import threading
import time

SECONDS_BETWEEN_LINES = 10  # where the output is a file, which cannot be written over


class ProgressLine:
    def __init__(self) -> None:
        self._states: dict[str, str] = {}
        self._printed = 0.0
        self._lock = threading.Lock()

    def __call__(self, label: str, state: str | None) -> None:
        with self._lock:
            is_new = label not in self._states
            self._states[label] = state or ""
            if state is None:
                del self._states[label]
            text = " | ".join(f"{label}: {state}" for label, state in self._states.items())
            if sys.stderr.isatty():
                print(
                    f"\r{text[: shutil.get_terminal_size().columns - 1]}\x1b[K",
                    end="",
                    file=sys.stderr,
                    flush=True,
                )
            elif state and (is_new or time.monotonic() > self._printed + SECONDS_BETWEEN_LINES):
                self._printed = time.monotonic()
                print(text, file=sys.stderr, flush=True)
