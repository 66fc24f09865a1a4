"""Messages from a to b: a line of JSON, and then the bytes of some arrays."""

import io
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..storage import Array

BUFFER = 1 << 16


@dataclass(eq=False)
class Message:
    kind: str
    fields: dict[str, Any]
    arrays: list[Array]

    def __getitem__(self, name: str) -> Any:
        return self.fields[name]


class Sender:
    def __init__(self, descriptor: int) -> None:
        self._pipe = io.BufferedWriter(io.FileIO(descriptor, "w", closefd=False), BUFFER)

    def send(self, kind: str, arrays: Sequence[Array] = (), **fields: Any) -> None:
        """Raises `BrokenPipeError` once b has gone."""
        # A kernel may be a transposed view, which is sent as it lies in memory.
        orders = ["F" if array.ndim > 1 and array.flags.f_contiguous else "C" for array in arrays]
        forms = [(array.dtype.str, array.shape, order) for array, order in zip(arrays, orders, strict=True)]
        self._pipe.write(json.dumps([kind, fields, forms]).encode() + b"\n")
        for array, order in zip(arrays, orders, strict=True):
            self._pipe.write(np.ravel(array.T if order == "F" else array).data)

    def close(self) -> None:
        self._pipe.close()


class Receiver:
    def __init__(self, descriptor: int) -> None:
        self._pipe = io.BufferedReader(io.FileIO(descriptor, closefd=False), BUFFER)

    def receive(self) -> Message | None:
        """Returns None if a has gone without a word."""
        line = self._pipe.readline()
        if not line.endswith(b"\n"):
            return None
        kind, fields, forms = json.loads(line)
        arrays = [np.empty(shape, dtype, order) for dtype, shape, order in forms]
        for array in arrays:
            if self._pipe.readinto(array.ravel("K").view(np.uint8).data) < array.nbytes:
                return None
        return Message(kind, fields, arrays)
