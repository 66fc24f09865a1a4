import ast
import gc
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from rlparity.core.records import Stop
from rlparity.execution.wire import decode_record, encode_record


def test_threads_can_read_records_while_garbage_is_collected():
    """Python 3.11.7 fails if a collection lets another thread into its parser, at another stack depth."""
    record = Stop("raised", "the learner crashed")
    content = encode_record(record)

    def read_at(depth):
        return read_at(depth - 1) if depth else decode_record(content)

    def let_others_run(*_):
        if sys._getframe(1).f_code is ast.parse.__code__:
            time.sleep(1e-4)

    thresholds = gc.get_threshold()
    gc.callbacks.append(let_others_run)
    gc.set_threshold(1, 10**6, 10**6)
    try:
        with ThreadPoolExecutor(4) as threads:
            assert list(threads.map(read_at, range(40))) == [record] * 40
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.remove(let_others_run)
