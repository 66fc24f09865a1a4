"""A pipeline with a buffer and a loop of its own, as docs/pipelines.md describes them."""

import numpy as np

from rlparity.backends.numpy_ddpg import NumpyLearner
from rlparity.ddpg.contract import Batch, Spec


class Buffer:
    """A ring of steps, which relabels when it is sampled."""

    def __init__(self, spec):
        self.spec, self.rng = spec, np.random.default_rng(spec.seed)
        self.compute_reward = spec.make_env().get_wrapper_attr("compute_reward")
        self.slots, self.written, self.episode = {}, 0, []

    def add(self, state, action, reward, reached, terminated, truncated):
        self.episode.append((state, action, reward, reached, terminated))
        if terminated or truncated:
            for steps_left, step in zip(reversed(range(len(self.episode))), self.episode, strict=True):
                self.slots[self.written % self.spec.buffer_size] = (*step, steps_left)
                self.written += 1
            self.episode = []

    def sample(self, size):
        states, actions, rewards, reached, terminals = zip(
            *(self.row(self.slot()) for _ in range(size)), strict=True
        )
        return {
            "observations": {key: np.array([state[key] for state in states]) for key in states[0]},
            "next_observations": {key: np.array([state[key] for state in reached]) for key in reached[0]},
            "actions": np.array(actions),
            "rewards": np.array(rewards),
            "terminals": np.array(terminals, dtype=float),
        }

    def slot(self):
        return self.rng.integers(len(self.slots))

    def row(self, slot):
        state, action, reward, reached, terminal, steps_left = self.slots[slot]
        if self.rng.random() < self.spec.her_k / (self.spec.her_k + 1):
            goal = {"desired_goal": self.future_goal(slot, steps_left)}
            state, reached = state | goal, reached | goal
            reward = self.new_reward(state, reward, reached)
        return state, action, reward, reached, terminal

    def future_goal(self, slot, steps_left):
        return self.slots[(slot + self.rng.integers(steps_left + 1)) % self.spec.buffer_size][3][
            "achieved_goal"
        ]

    def new_reward(self, state, reward, reached):
        return self.compute_reward(reached["achieved_goal"], reached["desired_goal"], {})


def inputs(state):
    return np.concatenate([state["observation"], state["desired_goal"]], axis=-1)


class Trainer:
    buffer_class = Buffer

    @staticmethod
    def cannot_honour(settings):
        lacking = ("normalize", "random_action_prob", "steps_per_cycle", "warmup_rows")
        refusals = {key: "this pipeline has no such thing" for key in lacking if settings[key]}
        for key, only in (("noise", "gaussian"), ("garage_worker", "DefaultWorker")):
            refusals |= {key: f"this pipeline has only {only}"} if settings[key] != only else {}
        return refusals

    def __init__(self, spec):
        self.spec, self.rng = spec, np.random.default_rng(spec.seed)
        self.env, self.buffer = spec.make_env(), self.buffer_class(spec)
        (self.action_dim,) = self.env.action_space.shape
        sizes = {"obs_dim": len(inputs(self.env.observation_space.sample())), "action_dim": self.action_dim}
        settings = {key: value for key, value in vars(spec).items() if key in Spec.__annotations__}
        self.learner = NumpyLearner(Spec(**sizes, **settings, dtype="float64"))

    def run(self, report):
        for _ in range(self.spec.cycles):
            for _ in range(self.spec.episodes_per_cycle):
                self.play()
            for _ in range(self.spec.updates_per_cycle):
                rows = self.buffer.sample(self.spec.batch_size)
                report.batch(rows)
                flat = {name: inputs(rows[name]) for name in ("observations", "next_observations")}
                self.learner.update(Batch(**rows | flat))
            report.cycle(self.policy)

    def policy(self, state):
        return self.learner.act(inputs(state)[None])[0]

    def noise(self):
        return self.rng.normal(0, self.spec.noise_sigma, self.action_dim)

    def play(self):
        state, ended = self.env.reset()[0], False
        while not ended:
            action = (self.policy(state) + self.noise()).clip(-1, 1)
            reached, reward, terminated, truncated, _ = self.env.step(action)
            self.buffer.add(state, action, reward, reached, terminated, truncated)
            state, ended = reached, terminated or truncated
