"""Tells a crash that the probe caused from one of the script's own, by running it again without the taps."""

import contextlib
import time
from collections.abc import Iterator

from rlparity.tracing.runner import Job, Light, Runner, ScriptCrashed, ScriptFailed

# With its own random numbers a script reaches the same line a little earlier or later.
MORE_STEPS, MORE_SECONDS = 500, 30
ONLY_COUNTING = Light(
    training_sites=[()],
    time_limit=None,
    rewards=[],
    trains_on_every_step=False,
    uses_jax=False,
    kernel_shapes=[],
)


@contextlib.contextmanager
def blaming_fairly(runner: Runner) -> Iterator[None]:
    began = time.monotonic()
    try:
        yield
    except ScriptCrashed as crash:
        deadline = time.monotonic() + 2 * (time.monotonic() - began) + MORE_SECONDS
        job = Job(0, 2 * crash.steps + MORE_STEPS, light=ONLY_COUNTING, files=crash.job.files)
        with Runner(runner.timeout, runner.progress, lambda: time.monotonic() > deadline) as second:
            try:
                ending = second.run(crash.command, job, f"{crash.command.side} without the taps").trace.ending
            except ScriptFailed:
                raise crash from None
        if ending.reason == "non-finite":
            raise
        raise crash.with_advice(
            "rlparity's probe caused this, and not the script, which gets past that point without the "
            "probe's taps. Until the probe can follow that line, run the script with that part turned off."
        ) from None
