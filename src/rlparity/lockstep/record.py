"""The record that b is run against: a's value for each of b's places, in b's layout."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from rlparity.formulas.optimiser import global_norm
from rlparity.lockstep.pairing import Pairing
from rlparity.probe.storage import Array, Stored, Writer
from rlparity.tracing.runner import Origins, Run, Runner
from rlparity.tracing.trace import Call, Draw, Environment, Mismatch, load
from rlparity.training.drawn_rows import clocks_of
from rlparity.training.layers import Layer


def feeds_of(environments: Sequence[Environment], by_index: bool = False) -> dict[str, dict[str, object]]:
    return {str(env.index if by_index else slot): env.as_feed() for slot, env in enumerate(environments)}


def run_in_lockstep(
    runner: Runner, pairing: Pairing, tolerance: float, label: str, origins: Origins | None = None
) -> Run:
    """b replays the episodes of its observed run, and so makes the same calls in the same order."""
    observed = pairing.b.run
    expected, provoked = make_record(pairing, runner.new_folder())
    ticks = [theirs.tick for _, theirs in pairing.compared_choices] + [
        theirs.update.steps[-1].tick for _, theirs in pairing.passes
    ]
    job = dataclasses.replace(
        observed.job,
        watch=False,
        origins=origins,
        feeds=feeds_of(observed.trace.environments, by_index=True),
        expected=expected,
        provoked=provoked,
        tolerance=tolerance,
        last_tick=max(ticks, default=0),
        last_step=max((pair.steps[1].index for pair in pairing.steps), default=-1),
    )
    run = runner.run(observed.command, job, label)
    mismatches = [*run.trace.mismatches, *_of_joined_calls(pairing, run, runner.new_folder())]
    return dataclasses.replace(run, trace=dataclasses.replace(run.trace, mismatches=mismatches))


def _of_joined_calls(pairing: Pairing, run: Run, folder: Path) -> list[Mismatch]:
    """Puts the mismatches of single calls together, as those of the batch that they make up."""
    found, writer = {(one.place, one.field): one for one in run.trace.mismatches}, Writer(folder)
    joined = []
    for call in (use.call for _, use in pairing.uses if use.call.members):
        places = [(f"call {member.index}", rows) for member, rows in call.parts()]
        for field in ("input", "output", *(f"gradient {n}" for n in range(len(call.gradients)))):
            parts = [(found[place, field], rows) for place, rows in places if (place, field) in found]
            if parts and (expected := (run.job.expected or {}).get(f"call {call.index}/{field}")):
                own, wrong = expected.load(), np.zeros(expected.shape, bool)
                for part, rows in parts:
                    own[rows], wrong[rows] = part.own.load(), part.wrong.load()
                joined.append(Mismatch(f"call {call.index}", field, writer.store(own), writer.store(wrong)))
    writer.close()
    return joined


def make_record(pairing: Pairing, folder: Path) -> tuple[dict[str, Stored], list[str]]:
    """The value that b is to have at each of its places, and the places whose values were provoked."""
    writer = Writer(folder)
    expected: dict[str, Stored] = {}
    provoked: list[str] = []

    def arranged(
        stored: Stored | Array | None, columns: Array | None = None, rows: Array | None = None
    ) -> Stored:
        assert stored is not None
        if isinstance(stored, Stored) and columns is None and rows is None:
            return stored
        array = stored.load() if isinstance(stored, Stored) else stored
        array = array if columns is None else array[:, columns]
        return writer.store(
            array if rows is None else np.where(rows[:, None] < 0, np.nan, array[rows]).astype(array.dtype)
        )

    def expect(layer: Layer, ours: Call, theirs: Call, rows: Array | None = None) -> None:
        place = f"call {theirs.index}"
        expected[f"{place}/output"] = arranged(ours.output, rows=rows)
        expected[f"{place}/input"] = arranged(ours.input, pairing.orders.get(layer), rows)
        if layer.design.kind != "dense" and ours.design.weights == theirs.design.weights:
            expected[f"{place}/weights"] = ours.stored_sketch
        for name in ("state", "next state"):
            own, other = (getattr(call, name.replace(" ", "_")) for call in (ours, theirs))
            if [part.shape for part in own] == [part.shape for part in other]:
                expected.update({f"{place}/{name} {n}": part for n, part in enumerate(own)})
        if ours.provoked:
            provoked.append(place)

    kernels: dict[bytes, Stored] = {}
    for ours, theirs in pairing.uses:
        place, order = f"call {theirs.call.index}", pairing.orders.get(theirs.layer)
        rows = pairing.row_map(ours.within, theirs.within)
        if rows is None and ours.call.rows != theirs.call.rows:
            continue
        if ours.within.update.provoked:
            provoked.append(place)
        expect(theirs.layer, ours.call, theirs.call, rows)
        gradients = [
            [gradient for gradient in use.call.gradients if use.call.differentiated] for use in (ours, theirs)
        ]
        if len(gradients[0]) == len(gradients[1]):
            expected |= {
                f"{place}/gradient {n}": arranged(gradient.values, rows=rows)
                for n, gradient in enumerate(gradients[0])
            }
        if gradients[1] and (kernel := ours.layer.kernel_at(ours.call)) is not None:
            if (key := ours.call.sketch.tobytes()) not in kernels:
                kernels[key] = arranged(kernel, rows=order)
            expected[f"{place}/kernel"] = kernels[key]
        for field in (
            "input",
            "output",
            "kernel",
            "weights",
            *(f"gradient {n}" for n in range(len(gradients[1]))),
        ):
            if (whole := expected.get(f"{place}/{field}")) is None:
                continue
            for member, part in theirs.call.parts() if theirs.call.members else ():
                expected[f"call {member.index}/{field}"] = (
                    whole if field in ("kernel", "weights") else _rows(whole, part)
                )
                if ours.within.update.provoked:
                    provoked.append(f"call {member.index}")
    for pair in pairing.steps:
        order = pairing.orders.get(pair.layer) if pair.layer and pair.name == "kernel" else None
        if pair.update.provoked:
            provoked.append(pair.place)
        expected |= {
            f"{pair.place}/{name}": arranged(getattr(pair.entries[0], name), rows=order)
            for name in ("old", "gradient", "new")
        }
        # b's optimiser is used to gradients that have been clipped, and a's would clip them itself.
        if (threshold := pairing.clip_before_b) and (norm := global_norm(pair.steps[0])) > threshold:
            expected[f"{pair.place}/gradient"] = arranged(
                load(pair.entries[0].gradient) * (threshold / norm), rows=order
            )
    for layer, call, other in (*pairing.acting_calls, *pairing.aside_calls):
        expect(layer, call, other)
        if pairing.acts_on_sequences and not layer.parents:
            del expected[f"call {other.index}/input"]
    expected |= {f"draw {index}/values": arranged(values) for index, values in _reordered_draws(pairing)}
    # Where the actor is trained at other updates, the later pairs, which are the critics', must hold.
    draws = [
        pair for one, other in pairing.passes[::-1] for pair in _noises(one.update.draws, other.update.draws)
    ]
    for choice, other_choice in pairing.compared_choices:
        draws += _noises(choice.draws, other_choice.draws)
        if pairing.both_by_policy(choice, other_choice):
            if pairing.same_parameters_at(choice, other_choice):
                expected[f"tick {other_choice.tick}/action"] = arranged(choice.action)
        elif (
            choice.random_draw
            and other_choice.random_draw
            and choice.random_draw.size == other_choice.random_draw.size
        ):
            draws.append((choice.random_draw, other_choice.random_draw))
    for other_draw, draw in {other: own for own, other in draws}.items():
        values = draw.values
        if (
            values is not None
            and draw.kind == "normal"
            and draw.size % (size := pairing.a.experience.action.shape[1]) == 0
        ):
            layouts = [side.stochastic.order if side.stochastic else "C" for side in (pairing.a, pairing.b)]
            values = values.reshape((-1, size), order=layouts[0]).ravel(layouts[1])
        if values is not None and not np.array_equal(values, np.asarray(other_draw.values)):
            expected[f"draw {other_draw.index}/values"] = arranged(values)
    writer.close()
    return expected, provoked


def _rows(table: Stored, rows: slice) -> Stored:
    offset = table.offset + rows.start * table.shape[1] * np.dtype(table.dtype).itemsize
    return table._replace(offset=offset, shape=(rows.stop - rows.start, table.shape[1]))


def _reordered_draws(pairing: Pairing) -> Iterator[tuple[int, Array]]:
    """Permutations that give b a's minibatches, however each lays out its environments' steps."""
    own, other = (side.on_policy and side.on_policy.flattening for side in (pairing.a, pairing.b))
    if not (own and other):
        return
    copies = len(pairing.a.timeline.training)
    for ours, theirs in zip(pairing.a.model.window, pairing.b.model.window, strict=False):
        orders = [[draw for draw in update.draws if draw.kind == "order"] for update in (ours, theirs)]
        for draw, other_draw in zip(*orders, strict=False):
            if draw.values is not None and draw.size == other_draw.size:
                by_clock = draw.values[np.argsort(clocks_of(own, draw.size, copies))]
                yield other_draw.index, by_clock[clocks_of(other, draw.size, copies)]


def _noises(ours: Sequence[Draw], theirs: Sequence[Draw]) -> Iterator[tuple[Draw, Draw]]:
    for size in {draw.size for draw in theirs if draw.kind == "normal"}:
        own, other = (
            [draw for draw in draws if draw.kind == "normal" and draw.size == size]
            for draws in (ours, theirs)
        )
        # Draws of several values are all the same within a step.
        yield from zip(itertools.cycle(own) if size > 1 else own, other, strict=False)
