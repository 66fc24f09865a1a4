"""Records a script's band, its recipe and a few steps of its environment, and holds later runs to them."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from rlparity.baselines import BaselinesFolder
from rlparity.baselines.formats import FORMAT_VERSION, FirstSteps, ScriptBand
from rlparity.checks.baselines import (
    FIRST_SEED,
    Change,
    RecordedBaselines,
    Refused,
    band_values,
    change_to,
    write_changes,
)
from rlparity.checks.curves import as_curves, choose_metric
from rlparity.core.errors import RlparityError
from rlparity.execution.pool import Running
from rlparity.explain.fits import number
from rlparity.scripts.command import Command
from rlparity.scripts.curves import NOWHERE, as_run, spacing
from rlparity.scripts.experience import LARGEST_OBSERVATION
from rlparity.scripts.findings import Difference, Gap, NotExercised, Outcome, Stage, listed
from rlparity.scripts.grid import Grid, Trained
from rlparity.scripts.measured import Measured
from rlparity.scripts.probe.storage import Writer, step_dtype
from rlparity.scripts.process import DEFAULT_STEPS, DEFAULT_TIMEOUT, Job, Progress, Runner
from rlparity.scripts.recipe import NOT_SEEN, flattened, recipe, shown
from rlparity.scripts.stages.environment import describe_part
from rlparity.scripts.survey import Survey, survey
from rlparity.stats.band import BandFit, fit_band

STORED_STEPS = 20  # over more, a chaotic simulator's rounding would grow into a difference
# These are counted in a few batches or steps, and so vary with the episodes.
SHARES, SHARE_TOLERANCE = ("relabelled", "random_share"), 0.05
STAGES: dict[str, Stage] = {
    "environment": "environment",
    "networks": "networks",
    "batch": "batch",
    "losses": "loss",
    "optimisers": "optimiser",
    "targets": "targets",
    "schedule": "schedule",
    "exploration": "acting",
}


def _identity(command: Command, folder: BaselinesFolder) -> str:
    return command.identity(folder.path.absolute().parent)


def _refresh(command: Command, folder: BaselinesFolder) -> str:
    return folder.script_command(command.text, command.folder)


def record_bands(
    commands: Sequence[Command], seeds: int, folder: BaselinesFolder, running: Running, progress: Progress
) -> RecordedBaselines:
    if seeds < 2:
        raise RlparityError("a band needs at least 2 seeds; see --seeds")
    if len({_identity(command, folder) for command in commands}) < len(commands):
        raise RlparityError(
            "two of the commands run one script with the same arguments, and so share one band; drop one"
        )
    with Runner(running.timeout or DEFAULT_TIMEOUT, progress) as runner:
        surveys = [survey(runner, command, DEFAULT_STEPS) for command in commands]
        with Grid(running, runner.timeout, runner.new_folder(), progress) as grid:
            trained = grid.train([one.plan for one in surveys], range(FIRST_SEED, FIRST_SEED + seeds))
        try:
            changes = [_change(one.side, own, folder) for one, own in zip(surveys, trained, strict=True)]
        except Refused as refused:
            return RecordedBaselines(refusals=refused.args)
    return RecordedBaselines(changes, notes=write_changes(changes))


def _change(side: Measured, trained: Trained, folder: BaselinesFolder) -> Change:
    command = trained.command
    if trained.unfinished:
        raise Refused(
            *(f"{command.text}, seed {seed}: {one.message}" for seed, one in trained.unfinished.items())
        )
    if trained.repeats_one_run:
        raise Refused(
            f"{command.text} repeats one run for every seed: {{seed}} is missing from it, or ignored"
        )
    width, identity = spacing(trained.runs), _identity(command, folder)
    runs = [as_run(run, width) for run in trained.runs]
    band = ScriptBand(
        format_version=FORMAT_VERSION,
        command=identity,
        spacing=width,
        versions=side.trace.ending.versions,
        recipe=recipe(side),
        first_steps=_first_steps(side),
        **band_values(command.text, runs, choose_metric(runs)),
    )
    return change_to(band, folder.script_path(identity), lambda: folder.script_band(identity, ""))


def _first_steps(side: Measured) -> FirstSteps | None:
    env = side.experience.environment
    steps = env.steps[(env.steps["episode"] == 0) & env.steps["by_script"]][:STORED_STEPS]
    if env.sizes[1] > LARGEST_OBSERVATION or not len(steps):
        return None
    return FirstSteps(
        environment=env.index,
        last_tick=int(steps["tick"][-1]),
        seed=env.resets[0]["seed"],
        dtypes=steps["dtype"].tolist(),
        actions=steps["executed"].tolist(),
        observations=[env.resets[0]["observation"].load().tolist(), *steps["observation"].tolist()],
        endings=steps["ending"].tolist(),
    )


def stored_band(command: Command, folder: BaselinesFolder) -> ScriptBand:
    band = folder.script_band(_identity(command, folder), _refresh(command, folder))
    assert band is not None  # the folder requires its baselines
    return band


class Held:
    """One side, against what was stored for it."""

    def __init__(self, surveyed: Survey, band: ScriptBand, folder: BaselinesFolder) -> None:
        self._side, self._band = surveyed.side, band
        now = self._side.trace.ending.versions
        upgrades = [
            f"{name} from {band.versions[name]} to {version}"
            for name, version in now.items()
            if band.versions.get(name, version) != version
        ]
        refresh = _refresh(self._side.run.command, folder)
        self._advice = f". Upgraded since: {listed(upgrades)}" if upgrades else ""
        self._advice += f". If this is intended, record it with: {refresh}"

    def _moved(self, stage: Stage, subject: str, explanation: str, cause: str | None = None) -> Difference:
        label = self._side.side
        subject = f"{subject} of {label}, against its baseline"
        return Difference(
            stage, subject, cause, explanation + self._advice, NOWHERE, "a" if label == "a" else "b"
        )

    def recipe(self) -> Iterator[Outcome]:
        old, new = dict(flattened(self._band.recipe)), dict(flattened(recipe(self._side)))
        moved: dict[str, list[str]] = {}
        for path in old | new:
            name = " ".join(path[1:]).replace("_", " ")
            before, now = old.get(path, "absent"), new.get(path, "absent")
            if before != now and NOT_SEEN in (before, now):
                yield NotExercised(f"The {name} of {self._side.side} was seen only now or only before.")
            elif not _is_same(path[-1], before, now):
                moved.setdefault(path[0], []).append(f"{name} was {shown(before)} and is now {shown(now)}")
        for section, changes in moved.items():
            yield self._moved(STAGES.get(section, "networks"), f"the {section}", "; ".join(changes))

    def environment(self, runner: Runner) -> Iterator[Outcome]:
        """The script's own environment gets the stored seed and actions."""
        stored, run = self._band.first_steps, self._side.run
        if stored is None:
            yield NotExercised(
                f"The baseline of {self._side.side} holds no steps, as its observations are large."
            )
            return
        job = Job(
            1,
            stored.last_tick + 1,
            provoke=False,
            on_the_cpu=run.job.on_the_cpu,
            feeds={"0": _feed(stored, runner)},
        )
        played = runner.run(
            run.command, job, f"replaying the baseline of {self._side.side}"
        ).trace.environments
        env = next((env for env in played if env.index == stored.environment and env.fed), None)
        if env is None:
            explanation = "its observations or its actions have another size"
        elif first := next(iter(env.outcomes), None):
            explanation = (
                f"from one seed and the same actions, {describe_part(env, first.wrong[0])} "
                f"at step {first.time} "
                f"was {number(first.expected)} and is now {number(first.own)}"
            )
        else:
            return
        yield self._moved("environment", "the environment", explanation, "environment")

    def curves(self, trained: Trained) -> tuple[BandFit | None, list[Outcome], list[str]]:
        """The fit, and its outcomes and notes. A side without two different runs is reported elsewhere."""
        band, label = self._band, self._side.side
        runs = [as_run(run, band.spacing) for run in trained.runs]
        if not runs or trained.repeats_one_run:
            return None, [], []
        moved = partial(self._moved, "curves", "the curves")
        has_metric = band.metric == "mean_return" or choose_metric(runs) == band.metric
        fit = fit_band(band.curves(), as_curves(runs, band.metric)) if has_metric else None
        if fit is None or len(fit.steps) < len(band.steps) / 2:
            return None, [moved(f"it has no {band.metric} at most steps of its band")], []
        if len(fit.below):
            return fit, [moved(f"its {band.metric} {fit.describe_shortfall()}")], []
        if fit.lower.max() <= np.mean(band.values, axis=0)[0]:
            reason = (
                f"With {len(band.seeds)} stored seeds and {len(runs)} new ones, the band of {label} "
                "is so wide that a script that never learns would lie within it. Use more seeds."
            )
            return fit, [Gap("curves", reason)], []
        if len(fit.above):
            step = fit.steps[fit.above[0]]
            return fit, [], [f"{label} is above its band at step {step:,.0f}{self._advice}"]
        return fit, [], [f"{label} is within its stored band"]


def _is_same(name: str, before: Any, now: Any) -> bool:
    are_shares = name in SHARES and isinstance(before, float) and isinstance(now, float)
    return bool(abs(before - now) <= SHARE_TOLERANCE if are_shares else before == now)


def _feed(stored: FirstSteps, runner: Runner) -> dict[str, Any]:
    folder, sizes = runner.new_folder(), (len(stored.actions[0]), len(stored.observations[0]))
    steps = np.zeros(len(stored.actions), step_dtype(*sizes, "f8"))
    steps["executed"], steps["dtype"] = stored.actions, stored.dtypes
    steps["observation"], steps["ending"] = stored.observations[1:], stored.endings
    steps.tofile(folder / "steps.bin")
    writer = Writer(folder)
    reset = {"seed": stored.seed, "observation": writer.store(np.array(stored.observations[0]))}
    writer.close()
    return {"sizes": sizes, "dtype": "f8", "resets": [reset], "file": str(folder / "steps.bin")}
