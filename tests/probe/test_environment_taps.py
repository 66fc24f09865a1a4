"""The probe records what a script gets from any kind of environment, and holds it to another's episodes."""

import functools
from pathlib import Path

import numpy as np
import pytest
import walks
from gymnasium import spaces
from script_faults import command

from rlparity.lockstep.record import feeds_of
from rlparity.probe.arrays import table
from rlparity.probe.environments.interfaces import bounds
from rlparity.probe.hooks import Unsupported
from rlparity.tracing.command import parse_command
from rlparity.tracing.runner import Job, Runner

OF_THE_WALK = [kind for kind in walks.KINDS if kind not in ("native", "steps-in-reset")]
QUICK = "gym", "sync", "native", "reset"
REWARD = 2  # its column, after those of the observation


@pytest.fixture(scope="module")
def play():
    @functools.cache
    def run(kind, factor=1, held_to=None, reseeds=True):
        feeds = feeds_of(run(held_to, reseeds=reseeds).trace.environments) if held_to else {}
        job = Job(20, 1000, watch=False, feeds=feeds, reseeds=reseeds)
        return runner.run(parse_command("a", command(Path(walks.__file__), kind, factor)), job, kind)

    with Runner(120, lambda label, state: None) as runner:
        yield run


def total(run):
    return float(run.output.splitlines()[-1])


def wrong_columns(run):
    assert all(env.fed for env in run.trace.environments)
    return {column for env in run.trace.environments for found in env.deviations for column in found.wrong}


@pytest.mark.parametrize("kind", OF_THE_WALK)
@pytest.mark.nightly_except(*QUICK)
def test_the_record_holds_each_step_and_how_each_episode_ended(play, kind):
    run = play(kind, reseeds=True)
    for env in run.trace.environments:
        for episode, reset in enumerate(env.resets):
            start, time = reset.observation.load()
            assert time == 0
            for time, step in enumerate(env.steps[env.steps["episode"] == episode], 1):
                observation, reward, terminated = walks.result_of(start, time, step["action"][0])
                assert step["observation"].tolist() == observation.tolist()
                assert step["ending"].tolist() == [reward, terminated, time == walks.LIMIT]
    rewards, terminated, truncated = np.vstack([env.steps["ending"] for env in run.trace.environments]).T
    assert (rewards.sum(), terminated.any(), truncated.any()) == (total(run), True, True)


def twin_of(kind):
    """Returns another way to play the same episodes, and whether each of them can get a seed of its own."""
    if kind in ("native", "steps-in-reset"):
        return kind, True
    if "sync" in kind or "sb3" in kind:
        mode = "SameStep" if "sb3" in kind else kind.split("-")[1]
        return f"sync-{mode}", kind.startswith(("sync", "sb3-dummy"))
    return "gymnasium", True


@pytest.mark.parametrize("kind", walks.KINDS)
@pytest.mark.nightly_except("old-api", "async-NextStep", "native")
def test_the_same_task_agrees_and_another_reward_is_found_and_replaced(play, kind):
    twin, reseeds = twin_of(kind)
    sound, faulty = (play(kind, factor, twin, reseeds) for factor in (1, 2))
    assert wrong_columns(sound) == set()
    assert wrong_columns(faulty) == {4 if kind == "native" else REWARD}
    assert total(sound) == total(faulty) == total(play(twin, reseeds=reseeds))


def test_a_step_inside_a_reset_is_not_the_scripts(play):
    (env,) = play("steps-in-reset", reseeds=True).trace.environments
    assert len(env.steps) == walks.STEPS
    assert {reset.observation.load()[1] for reset in env.resets} == {1}


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(3, start=-1),
        spaces.MultiBinary(3),
        spaces.MultiBinary([2, 2]),
        spaces.MultiDiscrete([2, 4], start=[5, -2]),
        spaces.Box(np.array([[-1, 0]]), np.array([[1, 3]]), dtype=int),
        spaces.Tuple([spaces.Discrete(2, start=1), spaces.MultiBinary(2)]),
        spaces.Dict([("b", spaces.Discrete(2, start=1)), ("a", spaces.Discrete(4))]),
    ],
    ids=str,
)
def test_the_bounds_of_a_space_are_those_of_its_samples(space):
    space.seed(0)
    samples = np.vstack([table(space.sample()) for _ in range(200)])
    assert bounds(space).tolist() == [samples.min(axis=0).tolist(), samples.max(axis=0).tolist()]


@pytest.mark.parametrize("space", [spaces.Text(5), spaces.Sequence(spaces.Discrete(2))], ids=str)
def test_a_space_without_a_fixed_size_is_refused_by_name(space):
    with pytest.raises(Unsupported, match=type(space).__name__):
        bounds(space)
