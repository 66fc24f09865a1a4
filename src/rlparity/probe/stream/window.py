"""The messages of a that b has read and not yet passed. b reads ahead only as far as it must."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator

from ..storage import Array
from .channel import Message, Receiver


class Window:
    def __init__(self, descriptor: int) -> None:
        self._receiver = Receiver(descriptor)
        self.calls: dict[str, list[Message]] = defaultdict(list)  # by the form of their layer
        self.events: list[Message] = []  # resets, steps, and steps of tensors
        self.ending: str | None = None  # why a stopped, once it has
        self.last_weights: dict[int, Array] = {}  # a's at its end, where they can be read
        self.skipped = 0  # a's steps of evaluation that b did not make
        self._read = 0
        self._waiting: Counter[object] = Counter()

    def is_ahead(self, evaluating: bool) -> bool:
        """Says whether a's next messages lie past the next step of its environment, or its next update."""
        waiting = self._waiting
        is_at_a_step = waiting["step", True] or (evaluating and waiting["step", False])
        return bool(is_at_a_step or waiting["second steps"])

    def read(self) -> Message | None:
        if self.ending:
            return None
        message = self._receiver.receive()
        if message is None:
            self.ending = "crashed"
            return None
        if message.kind == "end":
            self.ending = message["reason"]
            self.last_weights = dict(zip(message["tensors"], message.arrays, strict=True))
            return None
        self._read = message.fields["order"] = self._read + 1
        if message.kind == "call":
            self.calls[message["form"]].append(message)
        else:
            self.events.append(message)
            self._count(message, 1)
        return message

    def _count(self, message: Message, change: int) -> None:
        if message.kind == "tensor":
            before = self._waiting[key := ("tensor", message["tensor"])]
            self._waiting[key] += change
            self._waiting["second steps"] += change * (max(before, before + change) > 1)
        else:
            self._waiting[message.kind, message["slot"] is not None] += change

    def calls_of(self, form: str, evaluating: bool) -> Iterator[Message]:
        """Goes through a's calls of a kind of layer, first those that no call of b has stood for."""
        known = list(self.calls[form])
        yield from (call for call in known if "taken" not in call.fields)
        while not self.is_ahead(evaluating) and (message := self.read()):
            if message.kind == "call" and message["form"] == form:
                yield message
        yield from (call for call in reversed(known) if "taken" in call.fields)

    def find(self, is_wanted: Callable[[Message], bool], is_too_far: Callable[[], bool]) -> Message | None:
        found = next(filter(is_wanted, self.events), None)
        while found is None and not is_too_far() and (message := self.read()):
            found = message if message.kind != "call" and is_wanted(message) else None
        return found

    def take(self, event: Message) -> None:
        self.events.remove(event)
        self._count(event, -1)

    def drop_calls(self, is_past: Callable[[Message], bool]) -> None:
        for calls in self.calls.values():
            calls[:] = [call for call in calls if not is_past(call)]

    def pass_step(self, step: Message) -> None:
        """Lets go of a step, and of the calls before it. A step of training also ends a's evaluation."""
        self.take(step)
        self.drop_calls(lambda call: call["order"] < step["order"])
        for event in list(self.events) if step["slot"] is not None else ():
            if event.kind != "tensor" and event["slot"] is None and event["order"] < step["order"]:
                self.take(event)
                self.skipped += event.kind == "step"
