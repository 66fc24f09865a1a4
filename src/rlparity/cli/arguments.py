"""The flags of the `rlparity` command."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from rlparity import __version__
from rlparity.core.causes import SKIPPABLE
from rlparity.core.errors import RlparityError
from rlparity.core.flags import DEFAULT_TIMEOUT, LOOPS, count, names, positive

BACKENDS = "numpy, torch, tensorflow, garage-tf, garage-torch, sb3, module:Class or path/to/file.py:Class"
EXIT_STATUS = "Exit status: 0 equivalent or done, 1 diverged, 2 bad input or a crash, 3 inconclusive."


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # A script that abbreviates a flag would break when a similar flag is added.
        super().__init__(allow_abbrev=False, epilog=EXIT_STATUS, **options)

    def error(self, message: str) -> NoReturn:
        raise RlparityError(f"{message}; see `{self.prog} --help`")


class _LenientParser(_Parser):
    """Takes any value for a flag, so that the output folder can be told from a command with a bad one."""

    def add_argument(self, *flags: Any, **options: Any) -> argparse.Action:
        if options.get("type") is not Path:
            options.pop("type", None)
        options.pop("choices", None)
        options.pop("required", None)
        if flags[0].startswith("--") and options.get("action") in (None, "append", "extend"):
            options.setdefault("nargs", "?")
        if options.get("action") == "extend":
            options["action"] = "append"
        return super().add_argument(*flags, **options)


def build_parser(lenient: bool = False) -> argparse.ArgumentParser:
    parser = (_LenientParser if lenient else _Parser)(
        prog="rlparity", description="Do two implementations of an RL algorithm do the same thing?"
    )
    parser.add_argument("--version", action="version", version=f"rlparity {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    _add_script_commands(commands.add_parser)
    check = commands.add_parser("check", help="compare two backends")
    check.add_argument("a", metavar="A", help=BACKENDS)
    check.add_argument("b", metavar="B", help="the same choices")
    _add_shared_flags(check)
    for side in "ab":
        check.add_argument(
            f"--set-{side}",
            action="append",
            default=[],
            metavar="KEY=VALUE",
            help=f"--set for {side.upper()} alone",
        )
    check.add_argument(
        "--seeds", type=count, metavar="N", help="seeds a side (default: 8, 16 or 32, as the verdict needs)"
    )
    check.add_argument(
        "--only",
        type=names,
        action="extend",
        metavar="RUNG,...",
        help="of env, structure, replay, update, rollout, twin and curves",
    )

    train = commands.add_parser("train", help="train one backend and store its runs")
    train.add_argument("a", metavar="A", help=BACKENDS)
    _add_shared_flags(train)
    train.add_argument(
        "--seeds", type=count, default=1, metavar="N", help="trains seeds 0 to N - 1 (default: 1)"
    )

    for command in (check, train):
        command.add_argument(
            "--out", type=Path, metavar="DIR", help="the output folder (default: under rlparity-out/)"
        )
        command.add_argument("--fresh", action="store_true", help="bypass the cache of records")
        command.add_argument(
            "--resume", action="store_true", help="reuse the runs of an interrupted grid of your own code"
        )
        command.add_argument("--scheduler", metavar="ADDRESS", help="run the jobs on this Dask cluster")

    doctor = commands.add_parser("doctor", help="check a learner against the contract, and say what to fix")
    doctor.add_argument("a", metavar="A", help=BACKENDS)
    _add_shared_flags(doctor)
    doctor.add_argument("--python-a", metavar="EXE", help="run A in another environment that has rlparity")

    env = commands.add_parser("env", help="audit an environment, or compare it with its port")
    env.add_argument(
        "a", metavar="A", help="a Gymnasium id, module:Id, or a class or factory as file.py:name"
    )
    env.add_argument("b", metavar="B", nargs="?", help="its port; without one, A is audited")
    env.add_argument("--steps", type=positive, metavar="N", help="the steps to compare (default: 10000)")
    env.add_argument("--out", type=Path, metavar="DIR", help="also write result.json there")
    _add_running_flags(env)
    for command in (check, env):
        for side in "ab":
            command.add_argument(
                f"--python-{side}",
                metavar="EXE",
                help=f"run {side.upper()} in another Python that has rlparity",
            )
        command.add_argument(
            "--baselines",
            type=Path,
            metavar="DIR",
            help="default: ./baselines, then those that come with rlparity",
        )
        command.add_argument(
            "--allow", action="append", default=[], metavar="CAUSE", help="one known difference or fault"
        )
        command.add_argument(
            "--skip",
            action="append",
            default=[],
            metavar="CHECK,...",
            help=f"leave out, of {', '.join(SKIPPABLE)}",
        )

    baselines = commands.add_parser("baselines", help="record bands and golden rollouts")
    baselines.add_argument(
        "backends",
        nargs="*",
        metavar="A",
        help="backends (default: tensorflow torch numpy), or commands as for diff --seeds",
    )
    baselines.add_argument("--cwd", type=Path, metavar="DIR", help="where the commands run")
    _add_unguarded_flag(baselines)
    _add_shared_flags(baselines)
    baselines.add_argument(
        "--seeds", type=count, default=20, metavar="N", help="seeds for each band (default: 20)"
    )
    baselines.add_argument(
        "--only",
        type=names,
        action="extend",
        metavar="RUNG,...",
        help="env (the golden rollout) or curves (the bands)",
    )
    baselines.add_argument(
        "--margin", metavar="X|X%", help="the fall that a band must show (default: the old band's, or 10%%)"
    )
    baselines.add_argument("--accept-worse", action="store_true", help="replace a band even with a lower one")
    baselines.add_argument(
        "--dir",
        "--out",
        type=Path,
        default=Path("baselines"),
        help="the baselines folder (default: baselines)",
    )
    for command in (check, train, baselines):
        command.add_argument(
            "--loop", choices=LOOPS, default="shared", help="train in rlparity's loop, or in each side's own"
        )
    cache = commands.add_parser("cache", help="show the stored records, or remove them")
    cache.add_argument("--clear", action="store_true", help="remove every record")
    _add_json_flag(cache)
    _add_log_commands(commands.add_parser)
    return parser


def _add_script_commands(add_parser: Callable[..., argparse.ArgumentParser]) -> None:
    diff = add_parser("diff", help="compare two training scripts, unedited")
    diff.add_argument("a", metavar="A", help='a command in quotes, such as "python train.py --seed 1"')
    diff.add_argument("b", metavar="B", help="another, whose Python need not have rlparity")
    diff.add_argument(
        "--keep-weights", action="store_true", help="compare the weights that the scripts load and act with"
    )
    diff.add_argument(
        "--from-step", type=int, metavar="N", help="start B from the files that A has written after N steps"
    )
    for side in "ab":
        diff.add_argument(f"--cwd-{side}", type=Path, metavar="DIR", help=f"where {side.upper()} runs")
    diff.add_argument(
        "--seeds", type=count, metavar="N", help="also train both to their end, with {seed} from 0 to N - 1"
    )
    diff.add_argument("--jobs", type=count, metavar="N", help="runs at a time (default: one for each core)")
    diff.add_argument("--scheduler", metavar="ADDRESS", help="train on this Dask cluster")
    diff.add_argument(
        "--resume", action="store_true", help="reuse the runs that an interrupted grid finished"
    )
    diff.add_argument(
        "--baselines", type=Path, metavar="DIR", help="hold both to their stored recipes and bands"
    )
    inspect = add_parser("inspect", help="measure what one training script does, and look for faults in it")
    inspect.add_argument("a", metavar="COMMAND", help='in quotes, such as "python train.py --seed 1"')
    inspect.add_argument("--cwd", type=Path, metavar="DIR", help="where it runs")
    for command in (diff, inspect):
        extent = "all, up to 20000" if command is diff else "20"
        acting = ", or with --keep-weights to compare (200)" if command is diff else ""
        command.add_argument(
            "--updates", type=int, metavar="N", help=f"the updates to follow (default: {extent})"
        )
        command.add_argument(
            "--steps", type=int, metavar="N", help=f"the most steps to follow (default: 100000){acting}"
        )
        command.add_argument(
            "--allow", action="append", default=[], metavar="CAUSE", help="one intended finding"
        )
        command.add_argument(
            "--timeout",
            type=positive,
            metavar="SECONDS",
            help="how long a script may go without a step or an update (default: 600)",
        )
        command.add_argument(
            "--out", type=Path, metavar="DIR", help="the output folder (default: under rlparity-out/)"
        )
        _add_unguarded_flag(command)
        _add_json_flag(command)


def _add_unguarded_flag(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--unguarded", action="store_true", help="let a script upload, and other programs change your files"
    )


def _add_log_commands(add_parser: Callable[..., argparse.ArgumentParser]) -> None:
    read = add_parser("read", help="show the learning curve in a log")
    read.add_argument("file", type=Path, metavar="FILE", help="a log, or a folder of them")
    curves = add_parser("curves", help="compare two groups of finished runs by their logs")
    for side in "ab":
        curves.add_argument(
            f"--{side}",
            type=Path,
            nargs="+",
            action="extend",
            required=True,
            metavar="FILE",
            help="logs, or folders of them",
        )
    curves.add_argument(
        "--margin",
        metavar="X|X%",
        help="the smallest difference that matters (default: 0.1 for rates, else 10%%)",
    )
    curves.add_argument(
        "--out", type=Path, metavar="DIR", help="the output folder (default: rlparity-out/curves)"
    )
    for command, suffixes in ((read, [""]), (curves, ["", "-a", "-b"])):
        for suffix in suffixes:
            whose = f", for side {suffix[1]}" if suffix else ""
            command.add_argument(f"--metric{suffix}", metavar="NAME", help=f"the column to compare{whose}")
            command.add_argument(f"--step{suffix}", metavar="NAME", help=f"the column of the steps{whose}")
            command.add_argument(
                f"--step-scale{suffix}", type=positive, metavar="X", help=f"multiplies the steps{whose}"
            )
            command.add_argument(
                f"--runs-by{suffix}", metavar="NAME|rows|columns|file", help=f"what tells runs apart{whose}"
            )
            command.add_argument(
                f"--where{suffix}", action="append", metavar="NAME=VALUE", help=f"read only such rows{whose}"
            )
        command.add_argument("--step-range", metavar="FROM:TO", help="read only these steps")
        _add_json_flag(command)


def _add_shared_flags(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--config", metavar="NAME|FILE", help="a preset or a TOML file (default: fetch-reach)"
    )
    command.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="change a setting; VALUE is TOML"
    )
    command.add_argument(
        "--jobs", type=count, metavar="N", help="jobs at a time (default: one for each core)"
    )
    _add_running_flags(command)


def _add_running_flags(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--timeout",
        type=count,
        metavar="SECONDS",
        help=f"for one call into a learner or an environment (default: {DEFAULT_TIMEOUT})",
    )
    _add_json_flag(command)


def _add_json_flag(command: argparse.ArgumentParser) -> None:
    command.add_argument("--json", action="store_true", help="print one JSON document in place of text")
