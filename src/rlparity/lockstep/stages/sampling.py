"""Where the scripts sample other rows: do they at least pick steps and goals from one distribution?"""

from collections.abc import Callable, Iterator

import numpy as np

from rlparity.core.records import Array
from rlparity.explain.samples import FALSE_ALARM_RATE, SAME_SHARE, chance_alike, shares_differ
from rlparity.formulas import audit
from rlparity.formulas.settings import Unlike, each
from rlparity.lockstep.evidence import Evidence

AGES_TESTED = 2000


def _describe_ages(found: audit.Sampling) -> str:
    low, high = np.quantile(found.ages, [0.25, 0.75])
    return f"takes the middle half of its rows from between {low:.0%} and {high:.0%} of the steps so far"


def unlike_sampling(evidence: Evidence) -> Iterator[tuple[str, Unlike]]:
    """Returns each difference with its subject."""
    ours, theirs = map(audit.sampling, evidence.sides)
    if not (ours and theirs):
        return
    same_times = len({side.timeline.updates[0].clock for side in evidence.sides}) == 1
    ages = [found.ages[:: len(found.ages) // AGES_TESTED + 1] for found in (ours, theirs)]
    # A buffer that fills by episodes lags by up to one, which is much of a short warm-up.
    slack = (
        0
        if same_times
        else 2
        * max(side.experience.lengths.max() / side.timeline.updates[0].clock for side in evidence.sides)
    )
    if (
        chance_alike(*ages) < FALSE_ALARM_RATE
        and np.abs(np.subtract(*(np.quantile(part, [0.25, 0.5, 0.75]) for part in ages))).max() > slack
    ):
        yield "which steps are sampled", Unlike(None, each(_describe_ages, ours, theirs))
    relabels = each(lambda found: f"relabels {found.relabelled.mean():.0%} of the goals", ours, theirs)
    if shares_differ(ours.relabelled, theirs.relabelled, independent=(ours.distinct, theirs.distinct)):
        both_relabel = ours.relabelled.any() and theirs.relabelled.any()
        shares = round(float(ours.relabelled.mean()), 2), round(float(theirs.relabelled.mean()), 2)
        cause = None if both_relabel else "no-relabelling"
        yield "the goals", Unlike(cause, relabels, {"share": shares}, leeway=SAME_SHARE)
    if not (ours.offsets.size and theirs.offsets.size):
        return
    edges: dict[str, Callable[[audit.Sampling], Array]] = {
        "from another episode": lambda found: found.other_episode,
        "that were achieved before the step": lambda found: found.offsets < 0,
        "that the step itself achieved": lambda found: found.offsets[found.remaining > 0] == 0,
        "from the episode's last state": lambda found: (found.offsets == found.remaining)[
            found.remaining > 1
        ],
    }
    # Another strategy, such as the final state or any state of the episode, is no slip of an index.
    are_future = all(
        (found.offsets >= -1).all() and (found.offsets == found.remaining).mean() < 0.5
        for found in (ours, theirs)
    )
    for goals, select in edges.items():
        flags = [select(found) for found in (ours, theirs)]
        if shares_differ(*flags):
            explanation = each(lambda found: f"takes goals {goals} in {found.mean():.1%} of its rows", *flags)  # noqa: B023
            is_slip = are_future and not all(map(np.any, flags))
            yield "the relabelled goals", Unlike("future-index" if is_slip else None, explanation)
            return
    spreads = [
        ((found.offsets + 0.5) / (found.remaining + 1))[:: len(found.offsets) // AGES_TESTED + 1]
        for found in (ours, theirs)
    ]
    if chance_alike(*spreads) < FALSE_ALARM_RATE:
        steps = [found.offsets.mean() + 1 for found in (ours, theirs)]
        explanation = each(lambda mean: f"takes goals from {mean:.1f} steps ahead on average", *steps)
        yield "the relabelled goals", Unlike(None, explanation)
