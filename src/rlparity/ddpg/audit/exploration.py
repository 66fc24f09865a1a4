"""Is the noise in the actions what the config asks for? It is held to many simulations of that."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from rlparity.ddpg.config import DdpgConfig
from rlparity.envs import coded
from rlparity.records import Array, Departure

THETA, DT = 0.15, 0.01  # Ornstein-Uhlenbeck's, as garage and SB3 both default to
SIMULATIONS = 200
DEVIATIONS = 5  # of the simulations' own spread
ROUNDING = 1e-5
STATISTICS = ("mean", "size", "correlation from step to step", "correlation between the actions")


def judge_noise(
    ledger: coded.Ledger, policy_outputs: Mapping[int, Sequence[Array]], config: DdpgConfig
) -> Iterator[Departure]:
    whole = [episode for episode, outputs in policy_outputs.items() if len(outputs) >= coded.TIME_LIMIT]
    if not whole:
        explanation = f"no episode is played to the time limit of {coded.TIME_LIMIT} steps"
        yield Departure("episode-length", explanation, hides="the noise is judged on whole episodes")
        return
    outputs = np.array([policy_outputs[episode][: coded.TIME_LIMIT] for episode in whole])
    noise = np.array([ledger.episodes[episode].actions[: coded.TIME_LIMIT] for episode in whole]) - outputs
    # Parallel episodes may share their noise, which is then one sample and not several.
    repeats = np.triu(np.abs(noise[:, None] - noise).max(axis=(2, 3)) < 100 * ROUNDING, 1).any(axis=0)
    if repeats.mean() < 0.95:
        noise, outputs = noise[~repeats], outputs[~repeats]
    rng = np.random.default_rng(0)
    simulated = np.array([_statistics(_simulate(outputs, config, rng)) for _ in range(SIMULATIONS)])
    seen, expected = _statistics(noise), simulated.mean(axis=0)
    excess = np.abs(seen - expected) / (DEVIATIONS * simulated.std(axis=0) + ROUNDING)
    shown = np.where(np.abs(expected) < simulated.std(axis=0), 0.0, expected)
    if problems := [
        f"a {name} of {seen[row, column]:.2g}, not {shown[row, column]:.2g}"
        for row, (name, column) in enumerate(zip(STATISTICS, excess.argmax(axis=1), strict=True))
        if excess[row, column] > 1
    ]:
        yield Departure("exploration-noise", f"the noise in the actions has {', and '.join(problems)}")


def _simulate(outputs: Array, config: DdpgConfig, rng: np.random.Generator) -> Array:
    noise = config.noise_sigma * rng.standard_normal(outputs.shape)
    if config.noise == "ornstein-uhlenbeck":
        noise *= np.sqrt(DT)
        for step in range(1, outputs.shape[1]):
            noise[:, step] += (1 - THETA * DT) * noise[:, step - 1]
    random = rng.random((*outputs.shape[:2], 1)) < config.random_action_prob
    actions: Array = np.where(random, rng.uniform(-1, 1, outputs.shape), (outputs + noise).clip(-1, 1))
    return actions - outputs


def _statistics(noise: Array) -> Array:
    """A row for each of STATISTICS, and a column for each action."""
    mean, size = noise.mean(axis=(0, 1)), noise.std(axis=(0, 1))
    scaled = (noise - mean) / size if size.min() > ROUNDING else np.zeros_like(noise)
    over_time = (scaled[:, 1:] * scaled[:, :-1]).mean(axis=(0, 1))
    return np.array([mean, size, over_time, (scaled * scaled[..., ::-1]).mean(axis=(0, 1))])
