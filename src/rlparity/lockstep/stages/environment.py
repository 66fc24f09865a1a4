"""From one seed and the same actions, do the two environments, with their wrappers, give the same?"""

import math
from collections.abc import Iterator
from dataclasses import replace

from rlparity.explain.fits import interval, number
from rlparity.formulas.measured import Measured
from rlparity.formulas.settings import Unlike, each, unlike
from rlparity.inspection.episodes import episode_habit, repeats_a_seed
from rlparity.inspection.findings import NotExercised, listed
from rlparity.inspection.origin import Point
from rlparity.lockstep.evidence import Evidence
from rlparity.lockstep.quantities import Basis, Checked, Earlier, Quantity
from rlparity.tracing.trace import Environment

ENDING = ("the reward", "`terminated`", "`truncated`")
NO_TERMINATION = "No episode terminated, so when the environments terminate one was not compared."


def results(evidence: Evidence, earlier: Earlier) -> Iterator[Checked]:
    if not any(env.steps["ending"][:, 1].any() for env in evidence.b.timeline.training):
        yield NotExercised(NO_TERMINATION)
    environments = [side.timeline.training[0] for side in evidence.sides]
    at = [Point(env.made_at) for env in environments]
    quantity = Quantity(stage="environment", subject="the environment", at=at, basis=Basis.TRACES)
    if problems := list(_problems(*evidence.sides)):
        names = [f"plays {env.name} in {listed(env.wrappers or ['no wrapper'])}" for env in environments]
        if names[0] != names[1]:
            problems.append(each(str, *names))
        yield replace(quantity, unlike=[_named(". ".join(problems), *evidence.sides)])
    elif None not in (habits := [episode_habit(side) for side in evidence.sides]):
        named = unlike("episode-length", "habit", str, *habits)
        yield replace(quantity, subject="the length of episodes", unlike=named)


def _named(explanation: str, a: Measured, b: Measured) -> Unlike:
    """No formula checks an environment, so a result that differs for one reason may hide a second."""
    facts = [
        {
            "name": env.name,
            "copies": len(side.timeline.training),
            "sizes": list(env.sizes),
            "actions": env.choices or [env.low, env.high],
            "time limit": env.time_limit,
        }
        for side, env in ((a, a.timeline.training[0]), (b, b.timeline.training[0]))
    ]
    values = {name: (own, facts[1][name]) for name, own in facts[0].items() if own != facts[1][name]}
    parts = _differing_parts(a, b)
    return Unlike("environment", explanation, values, hides=listed(parts) if parts else None)


def _differing_parts(a: Measured, b: Measured) -> list[str]:
    columns = [
        column for env in b.timeline.training for outcome in env.deviations for column in outcome.wrong
    ]
    if a.timeline.training[0].sizes != b.timeline.training[0].sizes:
        return []
    return list(
        dict.fromkeys(describe_part(a.timeline.training[0], column).split("[")[0] for column in columns)
    )


def _problems(a: Measured, b: Measured) -> Iterator[str]:
    ours, theirs = (side.timeline.training[0] for side in (a, b))
    if len(a.timeline.training) != len(b.timeline.training):
        yield each(lambda side: f"trains on {len(side.timeline.training)} environments at a time", a, b)
    if ours.sizes != theirs.sizes:
        yield each(
            lambda env: f"has {env.sizes[1]} values in an observation and {env.sizes[0]} in an action",
            ours,
            theirs,
        )
    elif (ours.low, ours.high, ours.choices) != (theirs.low, theirs.high, theirs.choices):
        yield each(
            lambda env: (
                f"has {env.choices} actions"
                if env.choices
                else f"has actions in {interval(env.low, env.high)}"
            ),
            ours,
            theirs,
        )
    if ours.time_limit != theirs.time_limit and ours.time_limit and theirs.time_limit:
        yield each(lambda env: f"has a time limit of {env.time_limit} steps", ours, theirs)
    elif outcomes := [outcome for env in b.timeline.training for outcome in env.deviations]:
        first, column = outcomes[0], outcomes[0].wrong[0]
        when = (
            f"step {first.time} of episode {first.episode + 1}"
            if first.time
            else f"the start of episode {first.episode + 1}"
        )
        parts = listed(_differing_parts(a, b))
        yield (
            f"from one seed and the same actions, the environments differ in {parts}. "
            f"First at {when}, where {describe_part(ours, column)} "
            f"is {number(first.expected)} in a and {number(first.own)} in b"
        )
    if (reseeds := [repeats_a_seed(env) for env in (ours, theirs)])[0] != reseeds[1] and None not in reseeds:
        yield f"{'ab'[bool(reseeds[1])]} gives every episode the same seed, so all of them start alike"


def other_rewards(b: Measured) -> bool:
    return any(env.sizes[1] in outcome.wrong for env in b.timeline.training for outcome in env.deviations)


def describe_part(env: Environment, column: int) -> str:
    for name, shape in env.parts.items():
        if column < math.prod(shape):
            return f"`{name}`[{column}]" if len(env.parts) > 1 else f"the observation[{column}]"
        column -= math.prod(shape)
    return ENDING[column]
