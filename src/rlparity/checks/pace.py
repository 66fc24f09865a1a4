"""How fast a side trains. It is reported, and never judged."""

from collections.abc import Sequence
from statistics import median

from rlparity.checks.comparison import Records
from rlparity.records import Job


def describe_pace(jobs: Sequence[Job], records: Records) -> str | None:
    paces = [pace for job in jobs if (pace := records[job].pace)]
    if not paces:
        return None
    steps = median(pace.steps_per_second for pace in paces)
    updates = median(pace.updates_per_second for pace in paces)
    return f"trains at {steps:,.0f} steps and {updates:,.0f} updates per second"
