"""Records a script's band, its recipe and a few steps of its environment, and holds later runs to them."""

import dataclasses
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from rlparity.baselines import BaselinesFolder
from rlparity.baselines.formats import FirstSteps, ScriptBand
from rlparity.baselines.recording import (
    FIRST_SEED,
    Change,
    RecordedBaselines,
    Refused,
    Terms,
    band_change,
    band_fields,
    require_no_worse,
    usable,
    write_changes,
)
from rlparity.checks.curves import as_curves, choose_metric, curves_in
from rlparity.core.errors import RlparityError
from rlparity.core.records import Curve
from rlparity.curves.band import BandFit, fit_band, judge_band
from rlparity.execution.pool import Running
from rlparity.explain.fits import number
from rlparity.formulas.entries import NOT_SEEN
from rlparity.formulas.measured import Measured
from rlparity.inspection.findings import Difference, Gap, NotExercised, Outcome, Stage, listed
from rlparity.inspection.recipe import flattened, recipe, shown, values_of
from rlparity.lockstep.stages.environment import describe_part
from rlparity.probe.storage import Writer, step_dtype
from rlparity.seeds.curves import as_run, spacing
from rlparity.seeds.grid import Grid, Trained
from rlparity.seeds.survey import Survey, survey
from rlparity.tracing.blame import blaming_fairly
from rlparity.tracing.command import Command
from rlparity.tracing.runner import DEFAULT_STEPS, DEFAULT_TIMEOUT, Job, Progress, Runner
from rlparity.training.experience import LARGEST_OBSERVATION

STORED_STEPS = 20  # over more, a chaotic simulator's rounding would grow into a difference
# These are counted in a few batches or steps, and so vary with the episodes.
SHARES, SHARE_TOLERANCE = ("relabelled", "random share"), 0.05
ABSENT = object()
# The first baselines were recorded without these.
LATER_ENTRIES = ("batch/normaliser", "batch/horizon", "batch/priorities", "batch/importance_weights")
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


def _refresh(command: Command, folder: BaselinesFolder) -> str:
    refresh = folder.script_command(command.text, command.folder)
    return f"{refresh} --unguarded" if command.unguarded else refresh


def record_bands(
    commands: Sequence[Command], terms: Terms, folder: BaselinesFolder, running: Running, progress: Progress
) -> RecordedBaselines:
    if terms.seeds < 2:
        raise RlparityError("a band needs at least 2 seeds; see --seeds")
    identities = [command.identity(folder.root) for command in commands]
    if len(set(map(str, identities))) < len(commands):
        raise RlparityError(
            "two of the commands run one script with the same arguments, and so share one band; drop one"
        )
    old = [usable(partial(folder.script_band, identity, "")) for identity in identities]
    with Runner(running.timeout or DEFAULT_TIMEOUT, progress) as runner, blaming_fairly(runner):
        surveys = [survey(runner, command, DEFAULT_STEPS) for command in commands]
        with Grid(running, runner.timeout, runner.new_folder(), progress) as grid:
            trained = grid.train([one.plan for one in surveys], range(FIRST_SEED, FIRST_SEED + terms.seeds))
        try:
            changes = list(map(partial(_change, terms=terms, folder=folder), surveys, trained, old))
        except Refused as refused:
            return RecordedBaselines(refusals=refused.args)
    return write_changes(changes)


def _change(
    surveyed: Survey, trained: Trained, old: ScriptBand | None, terms: Terms, folder: BaselinesFolder
) -> Change:
    command, side = trained.command, surveyed.side
    if trained.unfinished:
        raise Refused(
            *(f"{command.text}, seed {seed}: {one.message}" for seed, one in trained.unfinished.items())
        )
    if trained.repeats_one_run:
        raise Refused(
            f"{command.text} repeats one run for every seed: {{seed}} is missing from it, or ignored"
        )
    width, identity = spacing(trained.runs), command.identity(folder.root)
    runs = [as_run(run, width) for run in trained.runs]
    metric, measured = choose_metric(runs), recipe(side)
    band = ScriptBand(
        format_version=ScriptBand.newest_format,
        command=str(identity),
        spacing=width,
        versions=side.trace.ending.versions,
        recipe=measured,
        settings=values_of(measured),
        first_steps=_first_steps(side),
        **band_fields(command.text, as_curves(runs, metric), metric, terms, old),
    )
    if old and not terms.accept_worse:
        require_no_worse(command.text, old, _curves_for(old, trained))
    return band_change(command.text, folder.script_path(identity), band, old)


def _curves_for(band: ScriptBand, trained: Trained) -> list[Curve] | None:
    return curves_in(band.metric, [as_run(run, band.spacing) for run in trained.runs])


def _first_steps(side: Measured) -> FirstSteps | None:
    env = side.experience.environment
    steps = env.steps[(env.steps["episode"] == 0) & env.steps["by_script"]][:STORED_STEPS]
    if env.sizes[1] > LARGEST_OBSERVATION or not len(steps):
        return None
    return FirstSteps(
        environment=env.index,
        last_tick=int(steps["tick"][-1]),
        seed=env.resets[0].seed or 0,
        dtypes=steps["dtype"].tolist(),
        actions=steps["executed"].tolist(),
        observations=[env.resets[0].observation.load().tolist(), *steps["observation"].tolist()],
        endings=steps["ending"].tolist(),
    )


def stored_band(command: Command, folder: BaselinesFolder) -> ScriptBand:
    identity, refresh = command.identity(folder.root), _refresh(command, folder)
    if band := folder.script_band(identity, refresh):
        return band
    raise RlparityError(f"the baseline {folder.script_path(identity)} is missing; record it with: {refresh}")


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
            stage=stage,
            subject=subject,
            cause=cause,
            explanation=explanation + self._advice,
            side="a" if label == "a" else "b",
        )

    def recipe(self) -> Iterator[Outcome]:
        recipes = self._band.recipe, recipe(self._side)
        words = [{"/".join(path): shown(entry) for path, entry in flattened(one)} for one in recipes]
        old, new = self._band.migrated_settings(), values_of(recipes[1])
        moved: dict[str, list[str]] = {}
        for path in old | new:
            section, *names = path.split("/")
            name, values = " ".join(names).replace("_", " "), (old.get(path, ABSENT), new.get(path, ABSENT))
            if _is_same(name, *values) or (path in LATER_ENTRIES and path not in old):
                continue
            if NOT_SEEN.values in values:
                yield NotExercised(f"The {name} of {self._side.side} was seen only now or only before.")
            else:
                before, now = (one.get(path, "absent") for one in words)
                moved.setdefault(section, []).append(f"{name} was {before} and is now {now}")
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
            feeds={"0": _feed(stored, runner)},
        )
        played = runner.run(
            run.command, job, f"replaying the baseline of {self._side.side}"
        ).trace.environments
        env = next((env for env in played if env.index == stored.environment and env.fed), None)
        if env is None:
            explanation = "its observations or its actions have another size"
        elif first := next(iter(env.deviations), None):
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
        if not trained.runs or trained.repeats_one_run:
            return None, [], []
        curves = _curves_for(band, trained)
        fit = fit_band(band.curves(), curves, band.margin) if curves else None
        status, how = judge_band(fit, band.metric)
        if status == "failed":
            found = self._moved("curves", "the curves", f"its {band.metric} {how}" if fit else f"it {how}")
            return fit, [dataclasses.replace(found, explanation=f"{found.explanation} --accept-worse")], []
        if status == "inconclusive":
            return fit, [Gap("curves", f"The {band.metric} of {label} {how}.")], []
        return fit, [], [f"{label} {how}{self._advice if fit and len(fit.above) else ''}"]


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
