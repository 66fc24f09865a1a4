"""Runs scripts under the probe, shows their progress, and leaves none of their processes behind."""

import contextlib
import dataclasses
import json
import os
import re
import signal
import subprocess
import tempfile
import textwrap
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self, TypedDict

from rlparity.core.errors import RlparityError
from rlparity.core.secrets import masked, secrets_in_code
from rlparity.execution.scratch import RUN_VARIABLE, Scratch, end_processes_of
from rlparity.execution.termination import start_tied
from rlparity.probe.sites import Site
from rlparity.probe.storage import ARRAYS, PROGRESS, Stored
from rlparity.tracing.command import Command
from rlparity.tracing.reading import read_trace
from rlparity.tracing.trace import FAILURES, Trace

LAUNCHER = Path(__file__).parents[1] / "probe" / "launcher.py"
VARIABLES = {
    # One thread gives sums one order, which the control needs.
    **dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1"),
    **dict.fromkeys(["TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"], "1"),
    "PYTHONHASHSEED": "0",
    "PYTHONUNBUFFERED": "1",
    "TF_CPP_MIN_LOG_LEVEL": "2",
    "MPLBACKEND": "agg",
    # On a GPU: the same sums each time, and room for the other side.
    "CUBLAS_WORKSPACE_CONFIG": ":4096:8",
    "TF_CUDNN_DETERMINISTIC": "1",
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
}
WITH_TAPS = {
    "TORCH_COMPILE_DISABLE": "1",  # compiled code would go round them
    "NVIDIA_TF32_OVERRIDE": "0",
    "JAX_DEFAULT_MATMUL_PRECISION": "highest",
}
# Experiment trackers must not log a run that holds another script's weights, whatever the command says.
TRACKERS = {
    "WANDB_MODE": "disabled",
    "COMET_AUTO_LOG_DISABLE": "1",
    "COMET_START_ONLINE": "0",
    "NEPTUNE_MODE": "debug",
    "CLEARML_OFFLINE_MODE": "1",
}
DEFAULT_STEPS, DEFAULT_TIMEOUT = 100_000, 600
POLL_SECONDS = 0.05
SECONDS_BETWEEN_SIZES, UPDATES_FOR_A_FORECAST = 1.0, 50
LINES_SHOWN, OUTPUT_BYTES_READ = 12, 8000
SANDBOXED = (
    "rlparity's sandbox is the likely cause, and not the script. It refuses uploads and the writes that it "
    "cannot redirect, and compiled code may not see what the script wrote. Run the script with that part "
    "turned off, or give --unguarded to let such uploads and writes through, at the risk of your files."
)


class Light(TypedDict):
    """What the light probe needs to know of a script."""

    training_sites: list[Site]  # at which it steps the environments that it trains on
    time_limit: int | None
    rewards: list[tuple[tuple[str, ...], str]]  # functions, and the variable of each that holds a batch's
    trains_on_every_step: bool  # so that the batches' rewards are the environment's
    uses_jax: bool
    kernel_shapes: list[tuple[int, ...]]


class Late(TypedDict):
    """Where a recording is to begin."""

    training: list[int]  # the environments that train
    steps: int  # of those


class Origins(TypedDict):
    """Which expressions to record. A moment is a number of steps of environments and of optimisers."""

    roots: list[str]  # the files, and the folders of libraries, that are the user's code
    first_tick: int
    squashed_size: int  # of an action whose tanh both sides are to round alike
    moments: list[tuple[int, int]]  # at which nothing is compiled. The run stops after the last


@dataclass(frozen=True)
class Job:
    """What the probe is asked to do."""

    updates: int
    steps: int
    provoke: bool = True
    gentle: bool = False  # with values that no exponential overflows on
    endings: Literal["early", "at the limit"] | None = None  # when every episode is made to end
    reseeds: bool = True  # each episode gets a seed of its own, where the environment can be reached
    watch: bool = True  # go on until the schedules have shown
    patient: bool = False  # watch for longer, and wait for a policy that acts only after a long warm-up
    feeds: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    without_bias: Sequence[int] = ()  # kernels that no class holds, and whose products get none
    keep_weights: bool = False  # record the weights with which the script acts, and no update
    seeks_rewards: bool = False  # in the script's own variables, where a light probe can sample them
    light: Light | None = None  # run under the light probe, to the end if `steps` is 0
    may_upload: bool = False  # as a whole run of the script's own weights may
    compiles: bool = False  # leave compilers on, and so tap only the environment and the random numbers
    other_numbers: bool = False  # serve other random numbers than usual, once the script has set itself up
    late: Late | None = None
    hands_over: bool = False  # end the episodes where a `late` run begins, and keep the files written by then
    files: Mapping[str, Any] | None = None  # those that another run has handed over
    origins: Origins | None = None
    # For lockstep:
    expected: Mapping[str, Stored] | None = None
    provoked: Sequence[str] = ()
    tolerance: float = 0.0
    last_tick: int = 0
    last_step: int = 0
    stream: Mapping[str, Any] | None = None  # for a whole run: this side's end of the pipe, and its plan

    @property
    def is_resumed(self) -> bool:
        """Says whether it is for either side of a resume, and so lacks the steps before that."""
        return self.hands_over or self.files is not None


class ScriptFailed(RlparityError):
    def __init__(self, message: str, trace: Trace | None = None, output: str = "") -> None:
        super().__init__(message)
        self.trace, self.output = trace, output


class ScriptCrashed(ScriptFailed):
    """Nothing shows yet whether the script or the probe is at fault."""

    def __init__(
        self, command: Command, job: Job, problem: str, output: str, trace: Trace | None, steps: int
    ) -> None:
        advice = "Run the command by itself, to see whether it fails without rlparity too."
        super().__init__(str(_failure(command, problem, advice, output, trace)), trace, output)
        self.command, self.job, self.problem, self.steps = command, job, problem, steps

    def with_advice(self, advice: str) -> ScriptFailed:
        return _failure(self.command, self.problem, advice, self.output, self.trace)


@dataclass(frozen=True)
class Run:
    command: Command
    job: Job
    trace: Trace
    output: str  # its last lines

    def failure(self, problem: str, advice: str) -> ScriptFailed:
        return _failure(self.command, problem, advice, self.output, self.trace)


Progress = Callable[[str, str | None], None]  # a run's label, and its state or None once it is over


class Runner:
    """Owns the scratch folder, and every process that a script starts."""

    def __init__(
        self, timeout: float, progress: Progress, abandoned: Callable[[], bool] = lambda: False
    ) -> None:
        self.timeout, self.progress, self._abandoned = timeout, progress, abandoned
        self._scratch = Scratch(watched=True)
        self._cancelled = threading.Event()
        self.counts: dict[str, list[int]] = {}  # the latest of each run, by its label

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._scratch.close()

    def cancel(self) -> None:
        self._cancelled.set()

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._scratch.path))

    def run(self, command: Command, job: Job, label: str) -> Run:
        command = command.with_seed(0)  # unless a grid has given it another
        folder = self.new_folder()
        (folder / "tmp").mkdir()
        (folder / "job.json").write_text(
            json.dumps(vars(job) | {"folder": str(folder), "unguarded": command.unguarded})
        )
        variables = os.environ | VARIABLES | ({} if job.light or job.compiles else WITH_TAPS)
        variables |= {
            **command.variables,
            **TRACKERS,
            RUN_VARIABLE: str(folder),
            "TMPDIR": str(folder / "tmp"),
        }
        with contextlib.ExitStack() as stack:
            stack.callback(self.progress, label, None)
            try:
                process, lifeline = start_tied(
                    [*command.python, LAUNCHER, folder / "job.json", *command.arguments],
                    pass_fds=[job.stream["descriptor"]] if job.stream else [],
                    stdin=subprocess.DEVNULL,
                    stdout=stack.enter_context((folder / "output.txt").open("ab")),
                    stderr=subprocess.STDOUT,
                    cwd=command.folder,
                    env=variables,
                )
            except OSError as error:
                raise ScriptFailed(
                    f"{command}: cannot start {command.python[0]}: {error.strerror}"
                ) from error
            stack.enter_context(lifeline)
            stack.callback(_end_all, process, folder)
            self._wait(process, command, job, folder, label)
        return _outcome(command, job, folder, process.returncode)

    def _wait(
        self, process: subprocess.Popen[bytes], command: Command, job: Job, folder: Path, label: str
    ) -> None:
        seen, since, sized = None, time.monotonic(), time.monotonic()
        first_size: tuple[int, int] | None = None  # of the record, in updates and in bytes
        while process.poll() is None:
            if self._cancelled.wait(POLL_SECONDS) or self._abandoned():
                raise ScriptFailed("cancelled")
            if (counts := _counts(folder)) != seen:
                self.counts[label] = seen = counts
                since = time.monotonic()
                done = [
                    f"{name} {count:,}"
                    for name, count in zip(("step", "update"), counts, strict=False)
                    if count
                ]
                self.progress(label, ", ".join(done) or "starting")
            if time.monotonic() - since > self.timeout:
                problem = f"made no environment step and no update for {self.timeout:g} seconds"
                problem += _stuck_at(process, folder)
                raise _failure(command, problem, "If it is only slow, raise --timeout.", _last_lines(folder))
            if time.monotonic() - sized > SECONDS_BETWEEN_SIZES:
                sized, updates, coming = time.monotonic(), counts[1], 0.0
                if 0 < updates < job.updates:
                    size = (folder / ARRAYS).stat().st_size
                    first_size = first_size or (updates, size)
                    if updates - first_size[0] >= UPDATES_FOR_A_FORECAST:
                        coming = (size - first_size[1]) / (updates - first_size[0]) * (job.updates - updates)
                self._scratch.require_room(f"{command}", coming)


def _counts(folder: Path) -> list[int]:
    """Returns the script's environment steps, its updates and its optimisers' steps so far."""
    words = (folder / PROGRESS).read_text().split() if (folder / PROGRESS).exists() else []
    return [int(word) for word in words] or [0, 0, 0]


def _end_all(process: subprocess.Popen[bytes], folder: Path) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    end_processes_of(folder)


def _stuck_at(process: subprocess.Popen[bytes], folder: Path) -> str:
    """The probe answers this signal with the stack of each thread, the script's last."""
    if not (folder / "stack.txt").exists():
        return ""
    process.send_signal(signal.SIGUSR1)
    time.sleep(0.5)
    frames = re.findall(
        r'File "(.*)", line (\d+)', (folder / "stack.txt").read_text(errors="replace").split("hread 0x")[-1]
    )
    own = [
        f"{file}:{line}"
        for file, line in frames
        if not re.search(r"/lib/python|^<", file) and not Path(file).is_relative_to(LAUNCHER.parent)
    ]
    return f", and is waiting at {own[0]}" if own else ""


def _last_lines(folder: Path) -> str:
    with (folder / "output.txt").open("rb") as output:
        output.seek(max(0, output.seek(0, os.SEEK_END) - OUTPUT_BYTES_READ))
        lines = output.read().decode(errors="replace").splitlines()
    return "\n".join([line for line in lines if line.strip()][-LINES_SHOWN:])


def _failure(
    command: Command, problem: str, advice: str, output: str, trace: Trace | None = None
) -> ScriptFailed:
    shown = (
        "Its last lines of output:\n" + textwrap.indent(output, "  | ") if output else "It printed nothing."
    )
    return ScriptFailed(
        f"{command} " + masked(f"{problem}.\n{shown}", _secrets(command, trace)) + f"\n{advice}",
        trace,
        output,
    )


def _secrets(command: Command, trace: Trace | None) -> set[str]:
    """A script may print its arguments, its variables or its constants."""
    files = map(Path, trace.ending.sources) if trace else filter(None, [command.script])
    code = [file.read_text(errors="replace") for file in files if file.is_file()]
    return command.secrets.union(*map(secrets_in_code, code))


def _outcome(command: Command, job: Job, folder: Path, status: int) -> Run:
    trace, output = read_trace(folder), _last_lines(folder)
    if trace is not None and trace.ending.reason not in FAILURES:
        return Run(command, job, trace, output)
    if "No space left on device" in output:
        advice = (
            f"The records need more room than {tempfile.gettempdir()} has. Set TMPDIR, or lower --updates."
        )
        raise _failure(command, "could not write", advice, output)
    if trace is None:
        problem = (
            f"was ended by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
        )
        raise ScriptCrashed(command, job, problem, output, None, _counts(folder)[0])
    message = masked(trace.ending.message, _secrets(command, trace))
    trace = dataclasses.replace(trace, ending=(ending := dataclasses.replace(trace.ending, message=message)))
    place = f" at {ending.site[-1][0]}:{ending.site[-1][1]}" if ending.site else ""
    problem = f"crashed{place} with {ending.error}: {message.strip().partition(chr(10))[0]}"
    if ending.reason == "unsupported":
        raise ScriptFailed(f"{command} {message}.{f' It does so{place}.' if place else ''}", trace)
    if ending.reason == "starts a program":
        problem = f"was stopped, since it starts another program{place}"
        advice = (
            "This kernel cannot keep a program from changing your files. To take that risk, give --unguarded."
        )
    elif ending.reason == "sandboxed" or "ermission denied" in output:
        advice = SANDBOXED
    elif ending.error in ("EOFError", "BdbQuit") and not re.search("pickle|Ran out of input", output):
        problem, advice = f"asks for input{place}", "It gets none here. Give it the answer as an argument."
    else:
        problem = f"exited with an error{place}" if ending.error == "SystemExit" else problem
        raise ScriptCrashed(command, job, problem, output, trace, _counts(folder)[0])
    raise _failure(command, problem, advice, output, trace)
