"""Holds one learner to the contract."""

from collections.abc import Sequence

from rlparity.backends import require_backend
from rlparity.config import Config
from rlparity.records import Clause, Job
from rlparity.runs.pool import Pool


def examine(backend: str, config: Config, python: str | None, pool: Pool) -> Sequence[Clause]:
    require_backend(backend, python)
    job = Job("doctor", backend, config, config, seed=0, python=python)
    return pool.run([job], label=None)[job].clauses
