"""Picks a table's step, metric and seed columns, where only one choice is sensible."""

import fnmatch
import re
from collections.abc import Sequence
from pathlib import Path

from rlparity.errors import RlparityError

# In the order of preference, without case and punctuation.
ENVIRONMENT_STEPS = (
    *("totalenvsteps", "timetotaltimesteps", "timestepstotal", "totalenvinteracts", "totaltimesteps"),
    *("misctotaltimesteps", "numenvstepssampledlifetime", "numenvstepssampled", "environmentsteps"),
    *("envsteps", "envstep", "totalsteps", "timesteps", "timestep", "globalstep", "frames"),
)
COUNTERS = ("epoch", "epochs", "trainingiteration", "iteration", "cycle", "episode", "episodes")
STEPS = (*ENVIRONMENT_STEPS, "step", "steps", *COUNTERS)
SEEDS = ("seed", "randomseed", "run", "runid", "runname", "trial")
SUMMARIES = {"mean", "average", "avg", "median", "std", "min", "max", "all", "total"}  # in place of a seed
TIMES = {"time", "walltime", "timestamp", "runtime", "date", "index"}
NOT_THE_MEAN = {
    "std",
    "stddev",
    "sd",
    "var",
    "min",
    "max",
    "best",
    "discounted",
    "hist",
    "len",
    "length",
    "loss",
    "scale",
}
RETURNS = {"return", "returns", "ret", "reward", "rewards", "rew", "score", "results", "r"}
CANDIDATES_SHOWN = 25


class NoSuchColumn(RlparityError):
    """In a folder, another of a run's logs may have it."""


def plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _words(name: str) -> set[str]:
    return set(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def kind_of(name: str) -> str | None:
    words, joined = _words(name), plain(name)
    if words & NOT_THE_MEAN or re.search(
        "(^|evaluation)(std|min|max|averagediscounted)(test)?(ep)?ret", joined
    ):
        return None
    if "success" in joined:
        return "success"
    # Without capitals, "AverageTestEpRet" is one word.
    return (
        "return" if words & RETURNS or re.search("(epret|eprew|eprewmean|return|reward)$", joined) else None
    )


def of_kind(kind: str, columns: Sequence[str]) -> list[str]:
    """Those of evaluation, if there are any, since training's have exploration noise."""
    found = [column for column in columns if kind_of(column) == kind]
    return [column for column in found if re.search("test|eval", column.lower())] or found


def find_step(path: Path, columns: Sequence[str], asked: str | None) -> str:
    if asked is not None:
        return _only(path, "step", _named(path, "step", columns, asked))
    for name in STEPS:
        if found := [column for column in columns if plain(column) == name]:
            # W&B's history has a counter `_step` beside the run's own step.
            return _only(path, "step", [column for column in found if not column.startswith("_")] or found)
    raise NoSuchColumn(f"{path} has no column that is clearly the step; {_choose('step', columns)}")


def find_seed(columns: Sequence[str]) -> str | None:
    return next((column for name in SEEDS for column in columns if plain(column) == name), None)


def find_metrics(path: Path, columns: Sequence[str], asked: str | None) -> list[str]:
    """Several if each column is a run: W&B's "run - metric", or "seed 0", "seed 1" and so on."""
    columns = [column for column in columns if not re.search("__(MIN|MAX)$", column, re.IGNORECASE)]
    if asked is not None:
        found = _named(path, "metric", columns, asked)
        if "*" in asked and asked not in columns:
            return found
    else:
        seeds = [column for column in columns if re.search(r"(seed|run|trial)\d+$", plain(column))]
        others = [column for column in columns if plain(column) not in {*STEPS, *SEEDS, *TIMES}]
        if len({re.sub(r"\d+$", "", plain(column)) for column in seeds}) == 1:
            return seeds
        found = of_kind("success", others) or of_kind("return", others) or others
    if len({column.rpartition(" - ")[2] for column in found}) == 1 and len(set(found)) == len(found):
        return found
    return [_only(path, "metric", found)]


def _named(path: Path, what: str, columns: Sequence[str], asked: str) -> list[str]:
    found = (
        [column for column in columns if column == asked]
        or [column for column in columns if "*" in asked and fnmatch.fnmatch(column.lower(), asked.lower())]
        or [
            column
            for column in columns
            if plain(asked) in (plain(column), plain(column.rpartition(" - ")[2]))
        ]
    )
    if not found:
        raise NoSuchColumn(f"{path} has no column {asked!r}; {_choose(what, columns)}")
    return found


def _only(path: Path, what: str, found: Sequence[str]) -> str:
    if not found:
        raise NoSuchColumn(f"{path} has no column of numbers beside its step")
    if len(found) > len(set(found)) == 1:
        raise RlparityError(f"{path} has {len(found)} columns named {found[0]!r}; rename all but one")
    if len(found) > 1:
        raise RlparityError(f"{path} has several columns that could be the {what}; {_choose(what, found)}")
    return found[0]


def _choose(what: str, columns: Sequence[str]) -> str:
    likely = sorted(
        columns,
        key=lambda column: kind_of(column) is None if what == "metric" else "step" not in plain(column),
    )
    more = [f"and {len(likely) - CANDIDATES_SHOWN} more"] if len(likely) > CANDIDATES_SHOWN else []
    return "\n  ".join([f"choose one with --{what}:", *likely[:CANDIDATES_SHOWN], *more])
