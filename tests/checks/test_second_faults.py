"""For every cause: allowing it never hides a second fault."""

import os
import tomllib
from collections import defaultdict

import pytest
from support import FETCH, FIXTURES, learners_causes, named, request_of, sampled

from rlparity.algorithms import ALGORITHMS
from rlparity.checks.ladder import check
from rlparity.core.causes import CAUSES

TABLES = {"faults.toml": "ddpg", "replay-faults.toml": "ddpg", "ppo-faults.toml": "ppo"}
ENV_FAULTS = {
    "unseeded": "UnseededSteps",
    "goal-set": "NewListEachTime",
    "reset-leaks-state": "KeepsMomentum",
    "render-changes-physics": "RenderingDraws",
    "reward-mismatch": "StricterFlag",
    "terminates-on-success": "HoveringPays",
}
SECOND_FAULTS = {
    "env": "LeavesItsSpace",
    "structure": "IgnoresSeed",
    "update": "HalvesFirstLayersSteps",
    "rollout": "BendsActions",
    "twin": "HalvesFirstLayersSteps",
}
# These keep a part of their rung from being compared, so that it can only be inconclusive.
HIDING = {
    *(f"env {cause}" for cause in ("unseeded", "goal-set", "reset-leaks-state")),
    *("ddpg aliased-observation", "ppo unwritten-slot"),
}
QUICK = ("ddpg timeout-as-terminal", "ppo unwritten-slot", "env unseeded")


def planted():
    """For each cause, its first fault in the tables: the class, the rung and the options of a check."""
    faults = {f"env {cause}": (f"task_faults:{name}", "env", {}) for cause, name in ENV_FAULTS.items()}
    for table, algorithm in TABLES.items():
        for learner, rung, causes, _, *preset in tomllib.loads((FIXTURES / table).read_text("utf-8"))[
            "faults"
        ]:
            options = {"config": preset[0] if preset else FETCH}
            if table.startswith("replay"):
                rung, options = "replay", {"config": "sb3-reach", "loop": rung}
            if len(causes) == 1 and causes != ["non-finite"]:
                faults.setdefault(f"{algorithm} {causes[0]}", (learner, rung, options))
    return faults


def second_fault(name, rung):
    if rung == "replay":
        return "StoresLateRewards" if name.startswith("ppo") else "MisplacesLastActions"
    return "StartsWithBiases" if name.endswith("repeated-initial-weights") else SECOND_FAULTS[rung]


PLANTED = planted()


@pytest.fixture(scope="module")
def combined(tmp_path_factory):
    """Each planted class with a second fault mixed in; one file for each module shares a worker."""
    folder, sources, classes = tmp_path_factory.mktemp("combined"), defaultdict(str), {}
    for name, (learner, rung, _) in PLANTED.items():
        module, _, base = learner.partition(":")
        bases = f"second_faults.{second_fault(name, rung)}, {module}.{base}"
        sources[module] += f"import second_faults, {module}\nclass {base}({bases}): pass\n"
        classes[name] = f"{folder}{os.sep}both_{module}.py:{base}"
    for module, source in sources.items():
        (folder / f"both_{module}.py").write_text(source)
    return classes


def test_the_table_has_every_cause_but_those_of_curves():
    causes = {f"{name} {cause}" for name in ALGORITHMS for cause in learners_causes(name)}
    causes |= {f"env {cause}" for cause, found_by in CAUSES.items() if found_by.ddpg == "env"}
    assert causes <= PLANTED.keys()


@pytest.mark.parametrize(
    ("name", "learner", "rung", "options"),
    sampled(sorted(((name, *fault) for name, fault in PLANTED.items()), key=lambda row: row[1]), QUICK),
)
def test_an_allowed_fault_passes_and_a_second_one_does_not(pool, combined, name, learner, rung, options):
    def verdict(faulty, rung):
        sides = (
            {"b": "numpy", "set": [f"env_id='{faulty}'"]}
            if rung == "env"
            else {"b": faulty, "set": ["cycles=3"]}
        )
        request = request_of(a="numpy", **sides, **options, allow=[name.split()[1]])
        result = check(request.comparison(), [rung], pool)
        return result.error or result.verdict, named(result)

    # `twin` has to account for the causes of `update` and `rollout` by itself.
    for own in [rung, "twin"] if rung in ("update", "rollout") else [rung]:
        assert verdict(learner, own) == ("inconclusive" if name in HIDING else "equivalent", [])
        assert verdict(combined[name], own)[0] == ("inconclusive" if name in HIDING else "diverged")
