"""From the differences that the stages saw to the findings of `diff`: each once, and the worst first."""

from collections.abc import Sequence
from dataclasses import replace

from rlparity.inspection.allowing import have_one_setting
from rlparity.inspection.findings import STAGES, Difference, as_one, with_own_lines
from rlparity.inspection.origin import origin_at
from rlparity.probe.sites import Site


def findings_of(differences: Sequence[Difference], stacks: Sequence[Site]) -> list[Difference]:
    """`stacks` has a call stack of each script."""
    groups: list[list[Difference]] = []
    for found in sorted(
        map(_placed, differences), key=lambda one: (one.cause is None, STAGES.index(one.stage), one.provoked)
    ):
        alike = (
            group
            for group in groups
            if any(_are_one(found, other) for other in group)
            and not any(_are_two(found, other) for other in group)
        )
        if group := next(alike, None):
            group.append(found)
        else:
            groups.append([found])
    return sorted((with_own_lines(as_one(group), stacks) for group in groups), key=_rank)


def _placed(found: Difference) -> Difference:
    """Where no origin was traced, the place at which the difference shows stands for it."""
    origins, where = [], []
    for traced, point in zip(found.origins or (None, None), found.points[0], strict=True):
        origin = traced or (origin_at(*point.site[-1]) if point.site else None)
        origins.append(origin)
        where.append((origin.line, *dict.fromkeys([origin.line, *point.site[-1:]])) if origin else ())
    return replace(found, origins=tuple(origins), where=tuple(where))


def _are_one(found: Difference, other: Difference) -> bool:
    """A difference without a cause may be a named one, showing again."""
    is_traced = any(origin and origin.is_traced for origin in found.origins)
    same_origin = [one and one.span for one in found.origins] == [one and one.span for one in other.origins]
    if found.cause != other.cause:
        return found.cause is None and is_traced and same_origin
    if have_one_setting(found, other):
        return True
    return same_origin and (is_traced or not (found.values or other.values))


def _are_two(found: Difference, other: Difference) -> bool:
    """Two settings of one quantity are two differences, even if one expression holds both."""
    return (
        found.subject == other.subject
        and bool(found.values and other.values)
        and not have_one_setting(found, other)
    )


def _rank(found: Difference) -> tuple[bool, bool, bool, float, int]:
    is_a_choice = found.side == "both"
    return (
        is_a_choice,
        is_a_choice and found.provoked,
        found.size is not None,
        -(found.size or 0),
        STAGES.index(found.stage),
    )
