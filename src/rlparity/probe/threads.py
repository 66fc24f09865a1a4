"""Lets a script's own threads take turns with its main one, so that each run has one order of events.

Work that is handed to another thread is waited for. That is one of the orders in which it may run alone.
"""

import concurrent.futures
import queue
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from .hooks import wrap
from .sites import caller, owner

PATIENCE = 1.0  # seconds, after which a thread or a task is left to run freely from then on
_WAITING = threading.Condition.wait.__code__
_drawing: set[threading.Thread] = set()
_free: set[object] = set()


def note_a_draw() -> None:
    if (thread := threading.current_thread()) is not threading.main_thread():
        _drawing.add(thread)


def _is_waiting(thread: threading.Thread) -> bool:
    """One that has been woken is no longer among the waiters, even before it runs again."""
    frame = sys._current_frames().get(thread.ident or 0)
    if frame is None or frame.f_code is not _WAITING:
        return frame is None
    return frame.f_locals.get("waiter") in frame.f_locals["self"]._waiters


def _wait_for(thread: threading.Thread) -> None:
    deadline = time.monotonic() + PATIENCE
    while thread not in _free and not _is_waiting(thread):
        if time.monotonic() > deadline:
            _free.add(thread)
        time.sleep(1e-4)


def _is_the_scripts_call() -> bool:
    return threading.current_thread() is threading.main_thread() and owner(caller()) == "user"


def _start(original: Callable[..., None], thread: threading.Thread) -> None:
    original(thread)
    if _is_the_scripts_call():
        _wait_for(thread)


def _hand_over(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    result = original(*args, **kwargs)
    if _is_the_scripts_call():
        for thread in list(_drawing):
            _wait_for(thread)
    return result


def _submit(original: Callable[..., Any], pool: Any, task: Any, /, *args: Any, **kwargs: Any) -> Any:
    future, code = original(pool, task, *args, **kwargs), getattr(task, "__code__", type(task))
    if _is_the_scripts_call() and code not in _free and concurrent.futures.wait([future], PATIENCE).not_done:
        _free.add(code)
    return future


def take_turns() -> None:
    wrap(threading.Thread, "start", _start)
    wrap(concurrent.futures.ThreadPoolExecutor, "submit", _submit)
    for name in ("get", "put"):
        wrap(queue.Queue, name, _hand_over)
