"""a's part in a whole run: it runs as it would alone, and sends what it computes."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..environments.episodes import Episodes
from ..environments.feeds import FedStep
from ..recorder import LayerCall
from ..sites import Site, here
from ..storage import Array, sketch
from . import fingerprints
from .channel import Sender
from .side import Side

_default_rng = np.random.default_rng


class Leader(Side):
    swaps = takes_operands = False

    def __init__(self, job: dict[str, Any]) -> None:
        super().__init__(job)
        self._sender = Sender(self.plan["descriptor"])
        self._begun: dict[int, tuple[int, Array, Array]] = {}
        self._gradients: dict[int, list[Array]] = {}
        self.before_finishing.append(self._end)

    def _send(self, kind: str, arrays: Sequence[Array], site: Site, **fields: Any) -> None:
        try:
            self._sender.send(kind, arrays, site=self.site(site), update=self.updates, **fields)
        except BrokenPipeError:
            self.finish("stopped")

    def _end(self) -> None:
        weights = self.last_weights()
        with contextlib.suppress(BrokenPipeError), contextlib.closing(self._sender):
            self._sender.send("end", [*weights.values()], reason=self.ending, tensors=[*weights])

    def _inputs(
        self, index: int, table: Array, row_shape: tuple[int, ...], state: Sequence[Array]
    ) -> Sequence[Array | None]:
        if self.skipping.steps_left <= 0:
            self._begun[index] = table.shape[1], fingerprints.of_rows(table), fingerprints.of_state(state)
        return [None] * (1 + len(state))

    def _outputs(
        self, index: int, table: Array, state: Sequence[Array], call: LayerCall
    ) -> Sequence[Array | None]:
        if index not in self._begun:
            return [None] * (1 + len(state))
        nudged = None
        if any(first <= index <= last for first, last in self.plan["nudged"]):
            noise = _default_rng(index).uniform(-1, 1, table.shape) * self.job["tolerance"] / 10
            table = nudged = (table + noise * fingerprints.largest(table)).astype(table.dtype)
        inputs, rows, sizes = self._begun.pop(index)
        self._send(
            "call",
            [rows, sizes, fingerprints.of_weights(call.weights), table, *state],
            call.site,
            index=index,
            form=fingerprints.form_of(call.layer.kind, inputs, table.shape[1]),
            digest=fingerprints.digest_of(call.weights),
        )
        return [nudged, *[None] * len(state)]

    def begin_step(self, gradients: Sequence[Array]) -> tuple[int, Sequence[Array | None]]:
        index = self.count("step")
        if self.skipping.is_over:
            self._gradients[index] = [np.copy(gradient) for gradient in gradients]
        return index, [None] * len(gradients)

    def end_step(
        self,
        step: int,
        old: Sequence[Array],
        new: Sequence[Array],
        identities: Sequence[object] | None,
        site: Site,
        made_at: Site,
    ) -> Sequence[Array | None]:
        if step not in self._gradients:
            return [None] * len(new)
        tensors = self.trained.step(old, new, identities)
        if self.trained.updates > self.job["updates"]:
            self.finish("update limit")
        self.updates = self.trained.updates
        moves = [fingerprints.largest(after - before) for before, after in zip(old, new, strict=True)]
        for tensor, before, gradient, after in zip(tensors, old, self._gradients.pop(step), new, strict=True):
            # Only a tensor's first step needs the old weights. Later, b has them already.
            start = before if self.trained.steps[tensor] == 1 else sketch(before)
            self._send("tensor", [gradient, after, start], site, tensor=tensor, move=float(np.max(moves)))
        self.report_progress()
        return [None] * len(new)

    def acted(self, env: Episodes, action: Array) -> None:
        if self.slot(env.index) is not None and self.skipping.is_over:
            if self.training_steps >= self.job["steps"]:
                self.finish("step limit")
            self.training_steps += 1

    def was_reset(self, env: Episodes, seed: int | None, asked: int | None, observation: Array) -> None:
        is_resumed = self.tick and not env.steps and self.slot(env.index) is not None
        if not (self.skipping.is_over or is_resumed):
            return
        fields = {"seed": seed, "repeats": self.repeats_its_seed(env.index, asked)}
        self._send("reset", [observation], here(), environment=env.index, slot=self.slot(env.index), **fields)

    def was_stepped(self, env: Episodes, step: FedStep) -> None:
        if not self.skipping.is_over:
            return
        fields = {"environment": env.index, "slot": self.slot(env.index), "dtype": step.dtype}
        self._send("step", [step.action, step.outcome], here(), **fields)

    def _drawn(self, index: int, values: Array, details: dict[str, Any]) -> Array:
        return values
