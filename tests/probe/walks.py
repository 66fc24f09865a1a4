"""Plays one small task through any kind of environment, and prints the rewards that it got.

Usage: walks.py KIND [FACTOR]. The outermost wrapper that the kind allows multiplies the rewards by FACTOR.
"""

import contextlib
import sys

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

LIMIT, STEPS, COPIES = 5, 40, 2
FACTOR = float(sys.argv[2]) if __name__ == "__main__" and sys.argv[2:] else 1.0


def result_of(start, time, action):
    """An episode that starts low terminates at its third step. Any other runs into the time limit."""
    return np.array([start, time], np.float32), float(time + action), bool(start < 0.5 and time == 3)


def walk(library=gymnasium):
    class Walk(library.Env):
        observation_space, action_space = library.spaces.Box(0, LIMIT, (2,)), library.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.start, self.time = self.np_random.random(), 0
            return result_of(self.start, 0, 0)[0], {}

        def step(self, action):
            self.time += 1
            return *result_of(self.start, self.time, action), False, {}

    return library.wrappers.TimeLimit(Walk(), LIMIT)


def scaled(env, library=gymnasium):
    return library.wrappers.TransformReward(env, lambda reward: FACTOR * reward)


def old_walk():
    """It has the API of Gym 0.21: `seed`, no `info` from `reset`, and four results from `step`."""
    import gym

    class Walk(gym.Env):
        observation_space, action_space = gym.spaces.Box(0, LIMIT, (2,)), gym.spaces.Discrete(2)

        def seed(self, seed=None):
            self.np_random = np.random.RandomState(seed)

        def reset(self):
            self.start, self.time = self.np_random.uniform(), 0
            return result_of(self.start, 0, 0)[0]

        def step(self, action):
            self.time += 1
            state, reward, terminated = result_of(self.start, self.time, action)
            info = {"TimeLimit.truncated": not terminated} if self.time == LIMIT else {}
            return state, FACTOR * reward, terminated or self.time == LIMIT, info

    env = Walk()
    env.seed(7)
    return env


def installed_gym(four_results=False):
    import gym

    if tuple(map(int, gym.__version__.split(".")[:2])) < (0, 26):
        return gym.wrappers.TimeLimit(old_walk(), LIMIT)
    env = scaled(walk(gym), gym)
    return gym.wrappers.StepAPICompatibility(env, output_truncation_bool=False) if four_results else env


class StepsInReset(gymnasium.Wrapper):
    def reset(self, **options):
        self.env.reset(**options)
        state, *_, info = self.env.step(0)
        return state, info


def with_tensors():
    import torch

    return gymnasium.wrappers.TransformObservation(scaled(walk()), torch.as_tensor, None)


def play(env):
    def reset():
        result = env.reset()
        return result[0] if isinstance(result, tuple) else result

    kind = type(reset())
    for step in range(STEPS):
        state, reward, *flags, _ = env.step(step % 2)
        assert type(state) is kind
        yield reward
        if any(flags):
            reset()


def play_vector(envs, resets_by_itself=True):
    envs.reset()
    with contextlib.closing(envs):
        for step in range(STEPS):
            _, rewards, *flags, _ = envs.step(np.full(COPIES, step % 2))
            yield from rewards
            if not resets_by_itself and np.any(flags):
                envs.reset(options={"reset_mask": np.any(flags, axis=0)})


def vector(cls, mode):
    envs = gymnasium.wrappers.vector.TransformReward(
        cls([walk] * COPIES, autoreset_mode=mode), lambda rewards: FACTOR * rewards
    )
    return play_vector(envs, resets_by_itself=mode != "Disabled")


def of_sb3(name, **options):
    from stable_baselines3.common import vec_env

    return play_vector(getattr(vec_env, name)([lambda: scaled(walk())] * COPIES, **options))


def native():
    envs = gymnasium.make_vec("CartPole-v1", COPIES, "vector_entry_point", max_episode_steps=LIMIT)
    return play_vector(gymnasium.wrappers.vector.TransformReward(envs, lambda rewards: FACTOR * rewards))


KINDS = {
    "gymnasium": lambda: play(scaled(walk())),
    "gym": lambda: play(installed_gym()),
    "gym-four-results": lambda: play(installed_gym(four_results=True)),
    "gym-old-api": lambda: play(old_walk()),
    "tensors": lambda: play(with_tensors()),
    "steps-in-reset": lambda: play(scaled(StepsInReset(walk()))),
    "native": native,
    "sb3-dummy": lambda: of_sb3("DummyVecEnv"),
    "sb3-subprocess": lambda: of_sb3("SubprocVecEnv", start_method="fork"),
    "sb3-forkserver": lambda: of_sb3("SubprocVecEnv"),
    **{
        f"{name}-{mode}": lambda cls=cls, mode=mode: vector(cls, mode)
        for name, cls in (("sync", SyncVectorEnv), ("async", AsyncVectorEnv))
        for mode in ("NextStep", "SameStep", "Disabled")
    },
}

if __name__ == "__main__":
    print(float(sum(KINDS[sys.argv[1]]())))
