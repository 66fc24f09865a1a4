"""Traces of a tiny DQN in NumPy, which reports to the probe's recorders itself. No framework is started."""

import inspect
import json
import tempfile
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from gymnasium.spaces import Discrete

from rlparity.lockstep.diff import followed_further, in_lockstep, observe_both
from rlparity.lockstep.verdict import conclude, outcomes_of
from rlparity.lockstep.whole_run import Limits, follow
from rlparity.probe.environments.taps import Environments
from rlparity.probe.install import recorder_class
from rlparity.probe.layers import DENSE
from rlparity.probe.randomness import Stream
from rlparity.probe.sites import here
from rlparity.tracing.command import parse_command
from rlparity.tracing.reading import read_trace
from rlparity.tracing.runner import Job, Run


@dataclass(frozen=True)
class Settings:
    seed: int = 0
    width: int = 12
    leak: float = 0.0
    gain: float = 1.0
    discount: float = 0.9
    rate: float = 0.01
    tau: float = 0.1
    rows: int = 32
    power: int = 1  # of the error, in the gradient
    capacity: int = 1000
    train_every: int = 1
    bootstraps_at_the_end: bool = False
    pull: float = 0.5  # in the environment
    steps: int = 120
    cut_at: float = np.inf  # a row of just this value gives no gradient
    cuts_when_equal: bool = False
    trains_more: bool = False  # a second optimiser steps too
    compiles: bool = False
    last_scale: float = 1.0  # of the weights, once it has trained
    can_be_read: bool = True  # its weights, as JAX's cannot
    reward_scale: float = 1.0


class Drift:
    """A point that either action pushes, until it leaves its bounds."""

    spec, action_space = None, Discrete(2)

    def __init__(self, pull):
        self.unwrapped, self.pull = self, pull

    def reset(self, seed=None):
        self._state = np.random.default_rng(seed).normal(0, 0.5, 3)
        return self._state.copy(), {}

    def step(self, action):
        self._state = np.roll(self._state, 1) + self.pull * np.sin(self._state + 2 * action - 1)
        reward = self.reward_scale * float(np.cos(self._state[0]))
        return self._state.copy(), reward, bool(abs(self._state[0]) > 2), False, {}


class Dqn:
    def __init__(self, recorder, settings_at):
        """`settings_at` gives the settings for each number of steps."""
        self.recorder, self.settings_at, self.settings = recorder, settings_at, settings_at(0)
        rng, width = np.random.default_rng(self.settings.seed), self.settings.width
        shapes = [(3, width), (width,), (width, 2), (2,)]
        self.online = [np.float32(self.settings.gain * rng.uniform(-0.5, 0.5, shape)) for shape in shapes]
        self.target = [weight.copy() for weight in self.online]
        self.values = []  # of each update's first row

    def dense(self, rows, kernel, bias):
        index, (rows,) = self.recorder.begin_call(DENSE, [np.float32(rows)])
        kernel = self.recorder.kernel(index, kernel_and_bias := {"kernel": kernel, "bias": bias})
        output = [rows @ kernel_and_bias["kernel"] + bias]
        (output,) = self.recorder.end_call(index, DENSE, output, kernel_and_bias, "float32", here())
        return SimpleNamespace(index=index, rows=rows, kernel=kernel, output=output)

    def forward(self, weights, states):
        first = self.dense(states, *weights[:2])
        hidden = np.maximum(first.output, self.settings.leak * first.output)
        return first, self.dense(hidden, *weights[2:])

    def update(self, state, action, reward, next_state, ended):
        settings, recorder, rows = self.settings, self.recorder, np.arange(len(state))
        next_value = self.forward(self.target, next_state)[1].output.max(axis=1)
        goal = reward + settings.discount * (settings.bootstraps_at_the_end | ~ended) * next_value
        first, last = self.forward(self.online, state)
        at_last = np.zeros_like(last.output)
        at_last[rows, action] = 2 * (last.output[rows, action] - goal) ** settings.power / len(rows)
        self.values.append(float(last.output[0, action[0]]))
        at_last[(last.output == settings.cut_at) & settings.cuts_when_equal] = 0
        at_last = recorder.backward(last.index, DENSE, at_last, here())
        at_first = np.float32(at_last @ last.kernel.T * np.where(first.output > 0, 1, settings.leak))
        at_first = recorder.backward(first.index, DENSE, at_first, here())
        self.descend([first.rows.T @ at_first, at_first.sum(0), last.rows.T @ at_last, at_last.sum(0)])
        if settings.trains_more:
            ones = [np.ones(3, np.float32)]
            recorder.end_step(recorder.begin_step(ones)[0], ones, [ones[0] / 2], ["more"], here(), ())
        pairs = zip(self.target, self.online, strict=True)
        self.target = [old + settings.tau * (new - old) for old, new in pairs]

    def descend(self, gradients):
        step, swapped = self.recorder.begin_step(gradients)
        gradients = _swapped(gradients, swapped)
        old = _swapped(self.online, self.recorder.weights_before(step, self.online))
        new = [
            weight - self.settings.rate * slope.clip(-1, 1)
            for weight, slope in zip(old, gradients, strict=True)
        ]
        if self.settings.can_be_read:
            self.recorder.can_read(range(4), lambda: self.online)
        self.online = _swapped(new, self.recorder.end_step(step, old, new, range(4), here(), ()))
        self.recorder.stop_if_done()

    def train(self):
        recorder, stream, buffer = self.recorder, Stream(self.recorder, ""), []
        Environments(recorder).tap(tapped := type("Drift", (Drift,), {}))
        env = tapped(self.settings.pull)
        state, _ = env.reset(seed=0)
        for step in range(self.settings.steps):
            self.settings = self.settings_at(step)
            env.pull, env.reward_scale = self.settings.pull, self.settings.reward_scale
            if self.settings.compiles:
                recorder.turn_off("a compiler")
            if step < 40 or stream.uniform() < 0.2:
                action = int(stream.integers(2))
            else:
                action = int(self.forward(self.online, state[None])[1].output.argmax())
            next_state, reward, ended, *_ = env.step(action)
            buffer = [*buffer, (state, action, reward, next_state, ended)][-self.settings.capacity :]
            state = env.reset()[0] if ended else next_state
            if step >= 40 and step % self.settings.train_every == 0:
                batch = [buffer[row] for row in stream.integers(len(buffer), size=self.settings.rows)]
                self.update(*map(np.array, zip(*batch, strict=True)))
        self.settings = self.settings_at(self.settings.steps)
        self.online = [self.settings.last_scale * weight for weight in self.online]
        if self.settings.compiles:
            recorder.turn_off("a compiler")


SCRIPT = range(inspect.getsourcelines(Dqn)[1], inspect.currentframe().f_lineno)


def _swapped(own, swapped):
    return [one if new is None else new for one, new in zip(own, swapped, strict=True)]


class _Finished(BaseException):
    pass


class TinyRunner:
    """Stands in for `Runner`. Each side is its settings, or a function from the step to them."""

    def __init__(self, folder, a, b):
        self._folder, self._sides = folder, {"a": a, "b": b}
        self._scripts = {}
        self.commands = [parse_command(side, "python tiny.py") for side in "ab"]

    def new_folder(self):
        return Path(tempfile.mkdtemp(dir=self._folder))

    def run(self, command, job, label):
        folder, side = self.new_folder(), self._sides[command.side]
        fields = json.loads(json.dumps(vars(job) | {"folder": str(folder), "origins": None}))

        class InProcess(recorder_class(fields)):
            def site(self, site):
                """The script's lines, without those of the test that runs it."""
                return super().site(tuple(line for line in site if line[0] == __file__ and line[1] in SCRIPT))

            def leave(self):
                raise _Finished

        recorder = InProcess(fields)
        try:
            self._scripts[command.side] = script = Dqn(
                recorder, side if callable(side) else lambda step: side
            )
            script.train()
            recorder.finish("ended")
        except _Finished:
            return Run(command, job, read_trace(folder), "")

    def evidence(self):
        return in_lockstep(self, observe_both(self, self.commands, Job(8, 1000)))

    def diff(self, allow=()):
        evidence = self.evidence()
        return conclude(evidence, outcomes_of(evidence), [], allow)

    def whole_diff(self, limits=None, allow=()):
        evidence = self.evidence()
        result = conclude(evidence, outcomes_of(evidence), [], allow)
        return followed_further(self, evidence, result, limits or Limits())

    def value_of_a_row(self, update):
        follow(self, self.evidence().pairing, Limits())
        return self._scripts["a"].values[update]
