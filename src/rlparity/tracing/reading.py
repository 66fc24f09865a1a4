"""Turns the events that the probe wrote into a `Trace`."""

import dataclasses
import gc
import json
from collections import defaultdict
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from rlparity.probe.storage import EVENTS, Stored
from rlparity.tracing import trace
from rlparity.tracing.computation import Computation, Mark, Span, Value

Event = dict[str, Any]
Kind = TypeVar("Kind")


def read_trace(folder: Path) -> trace.Trace | None:
    """Returns None if the run did not get to write its end."""
    events: dict[str, list[Event]] = defaultdict(list)
    collects = gc.isenabled()
    gc.disable()  # it would take most of the time, and find nothing
    try:
        with (folder / EVENTS).open() as lines:
            for order, event in enumerate(map(json.loads, lines)):
                events[event.pop("event")].append(event | {"order": order})
    except (OSError, ValueError):
        return None
    else:
        return _Reader(events).read() if events["end"] else None
    finally:
        if collects:
            gc.enable()


def _stored(reference: list[Any] | None) -> Any:
    return reference and Stored(reference[0], reference[1], reference[2], tuple(reference[3]))


def _computation(event: Event) -> Computation:
    spans = [Span(*span) for span in event["expressions"]]
    return Computation(
        values=[
            Value(spans[span], kind, clock, tuple(spans[call] for call in callers), shape, dict(operands))
            for span, kind, clock, callers, shape, operands in event["nodes"]
        ],
        fingerprints=_stored(event["fingerprints"]).load(),
        marks={place: Mark(mark["operands"], mark["conditions"]) for place, mark in event["marks"].items()},
    )


class _Reader:
    def __init__(self, events: dict[str, list[Event]]) -> None:
        self._events = events
        self._sites = [tuple((file, line) for file, line in event["frames"]) for event in events["site"]]
        self._designs = [*map(self._design, events["design"])]

    def _typed(self, kind: type[Kind], event: Event, **given: Any) -> Kind:
        """Fills each field that is not given from the event's entry of the same name."""
        for field in dataclasses.fields(kind):  # type: ignore[arg-type]
            if field.name in given:
                continue
            if field.type in (Stored, Stored | None):
                given[field.name] = _stored(event.get(field.name))
            elif field.name in event:
                is_site = field.name in ("site", "made_at")
                given[field.name] = self._sites[event[field.name]] if is_site else event[field.name]
        return kind(**given)

    def _all(self, kind: type[Kind], name: str) -> list[Kind]:
        return [self._typed(kind, event) for event in self._events[name]]

    def read(self) -> trace.Trace:
        events = self._events
        calls = {event["index"]: self._call(event) for event in events["call"]}
        for event in events["gradient"]:
            calls[event["call"]].gradients.append(
                self._typed(trace.Gradient, event, values=_stored(event["gradient"]))
            )
        return trace.Trace(
            ending=self._typed(trace.Ending, events["end"][0]),
            sites=self._sites,
            calls=[*calls.values()],
            steps=[*map(self._step, events["step"])],
            draws=[*map(self._draw, events["draw"])],
            unserved=self._all(trace.Unserved, "unserved"),
            environments=[*map(self._environment, events["environment"])],
            mismatches=self._all(trace.Mismatch, "mismatch"),
            unseen=[place for event in events["unseen"] for place in event["places"]],
            past_plain_updates=bool(events["plain updates done"]),
            other_layers=[
                self._typed(trace.OtherLayer, event, shapes=[*map(tuple, event["shapes"])])
                for event in events["other layer"]
            ],
            other_weights={event["place"] for event in events["other weights"]},
            vectors=[
                self._typed(trace.Vector, event, holder=tuple(event["holder"])) for event in events["vector"]
            ],
            episodes=self._all(trace.Episode, "episode"),
            turned_off={one["feature"]: self._typed(trace.TurnedOff, one) for one in events["turned off"]},
            parting=next(iter(self._all(trace.Parting, "parting")), None),
            followed=next(iter(self._all(trace.Followed, "followed")), None),
            checkpoint=next(iter(self._all(trace.Checkpoint, "checkpoint")), None),
            computation=next(map(_computation, events["graph"]), None),
        )

    def _design(self, event: Event) -> trace.Design:
        return self._typed(
            trace.Design,
            event,
            input_shape=tuple(event["input_shape"]),
            output_shape=tuple(event["output_shape"]),
            weights={name: tuple(shape) for name, shape in event["weights"].items()},
        )

    def _call(self, event: Event) -> trace.Call:
        return self._typed(
            trace.Call,
            event,
            design=self._designs[event["design"]],
            stored_sketch=_stored(event["sketch"]),
            state=[*map(_stored, event.get("state", ()))],
            next_state=[*map(_stored, event.get("next_state", ()))],
            weights={name: _stored(tensor) for name, tensor in event.get("weights", {}).items()},
        )

    def _step(self, event: Event) -> trace.Step:
        tensors = [
            self._typed(trace.TensorStep, entry, shape=tuple(entry["shape"])) for entry in event["tensors"]
        ]
        return self._typed(trace.Step, event, tensors={entry.tensor: entry for entry in tensors})

    def _draw(self, event: Event) -> trace.Draw:
        values = np.array(event["values"]) if "values" in event else None
        return self._typed(
            trace.Draw, event, values=_stored(event["stored"]).load() if "stored" in event else values
        )

    def _environment(self, event: Event) -> trace.Environment:
        def own(kind: str) -> list[Event]:
            return [other for other in self._events[kind] if other["environment"] == event["index"]]

        return self._typed(
            trace.Environment,
            event,
            sizes=tuple(event["sizes"]),
            resets=list({one["episode"]: self._typed(trace.Reset, one) for one in own("reset")}.values()),
            deviations=[self._typed(trace.Deviation, one) for one in own("outcome")],
            rewards={one["episode"]: _stored(one["table"]) for one in own("rewards")},
        )
