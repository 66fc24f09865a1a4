"""The narrow allowance of a finding. It holds no line number, and nothing that depends on the seed."""

import re
from collections.abc import Collection
from typing import Any

import numpy as np

from rlparity.core.allowances import Allowance, as_written
from rlparity.core.findings import Extent, Value
from rlparity.formulas.entries import plain_value
from rlparity.inspection.findings import Difference
from rlparity.inspection.origin import Origin, code_of

SAME_SETTING = 1e-4  # relative, between two fits of one setting
MOST_PARTS = 6  # of a list; a longer one, such as a schedule, is written as its two ends


def extent_of(found: Difference, secrets: Collection[str]) -> Extent:
    values = {name: (_word(a), _word(b)) for name, (a, b) in found.values.items()}
    if found.points and (found.cause in (None, "environment") or not values):
        a, b = (_expression(origin, secrets) for origin in found.origins)
        values["code"] = a, b
    is_of_one_side = len(found.where) > 1 and not found.points and found.side != "both"
    return Extent(
        f"{found.subject}, in {found.side}" if is_of_one_side else found.subject,
        values={name: (as_written(a), as_written(b)) for name, (a, b) in values.items()},
        relative_tolerance=found.leeway or SAME_SETTING,
    )


def narrow_allowance(found: Difference, secrets: Collection[str]) -> str | None:
    if found.cause == "non-finite":
        return None
    return str(Allowance.narrow(found.cause, extent_of(found, secrets)))


def _expression(origin: Origin | None, secrets: Collection[str]) -> Value:
    if origin is None:
        return "none"
    if origin.number is not None:
        return origin.number
    return (
        re.sub(r"\s", "", code_of(origin, secrets)).replace("|", "¦") or "none"
    )  # a bar separates the parts


def _word(value: Any) -> Value:
    plain = plain_value(value.tolist() if isinstance(value, np.ndarray | np.generic) else value)
    if isinstance(plain, bool):
        return "yes" if plain else "no"
    if isinstance(plain, int | float):
        return float(plain)
    if isinstance(plain, list | dict):
        parts = list(plain.values() if isinstance(plain, dict) else plain)
        words = map(_word, parts if len(parts) <= MOST_PARTS else [parts[0], parts[-1]])
        return ",".join(word if isinstance(word, str) else f"{word:.4g}" for word in words) or "none"
    return "-".join(re.findall(r"[^\s|]+", str("none" if plain is None else plain))) or "none"
