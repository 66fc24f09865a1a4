"""Do the scripts make their updates at the same steps?"""

from collections.abc import Iterator

from rlparity.formulas.measured import Measured
from rlparity.formulas.settings import Unlike, each
from rlparity.inspection.findings import Gap
from rlparity.inspection.schedules import describe_schedule, stepping_updates
from rlparity.lockstep.evidence import Evidence
from rlparity.lockstep.origins import points
from rlparity.lockstep.quantities import Basis, Checked, Earlier, Quantity


def times(evidence: Evidence, earlier: Earlier) -> Iterator[Checked]:
    a, b = evidence.sides
    if same_schedule(a, b):
        return
    # Other episodes, or more environments, shift the updates of a schedule that is the same.
    same_copies = len(a.timeline.training) == len(b.timeline.training)
    if earlier.has("episode-length") or not (same_copies and b.experience.environment.fed):
        yield Gap(
            "schedule",
            "The scripts play different episodes, so the times of their updates could not be compared.",
        )
        return
    at = [points.when_it_updates(side) for side in (a, b)]
    schedules = [describe_schedule(side).values for side in (a, b)]
    pairs = {
        name: (schedules[0].get(name), schedules[1].get(name)) for name in {**schedules[0], **schedules[1]}
    }
    values = {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}
    named = Unlike("update-schedule", each(lambda side: f"updates {describe_schedule(side)}", a, b), values)
    yield Quantity(
        stage="schedule", subject="the times of the updates", at=at, basis=Basis.TRACES, unlike=[named]
    )


def same_schedule(a: Measured, b: Measured) -> bool:
    count = min(len(side.timeline.updates) for side in (a, b))
    if [update.clock for update in a.timeline.updates[:count]] != [
        update.clock for update in b.timeline.updates[:count]
    ]:
        return False
    theirs = {
        network.name: network for network in (*b.model.networks, *b.model.parameters) if network.tensors
    }
    pairs = [
        (ours, theirs[ours.name])
        for ours in (*a.model.networks, *a.model.parameters)
        if ours.tensors and ours.name in theirs
    ]
    return all(
        [n for n in stepping_updates(a, ours) if n < count]
        == [n for n in stepping_updates(b, other) if n < count]
        for ours, other in pairs
    )
