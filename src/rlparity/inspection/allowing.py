"""The narrow allowance of a finding. It holds no line number, and nothing that depends on the seed."""

import dataclasses
import re
from collections.abc import Collection, Iterable, Mapping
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
    values = _written(found, found.values)
    if found.points and (found.cause in (None, "environment") or not values):
        a, b = (_expression(origin, secrets) for origin in found.origins)
        values["code"] = as_written(a), as_written(b)
    is_of_one_side = len(found.where) > 1 and not found.points and found.side != "both"
    return Extent(
        f"{found.subject}, in {found.side}" if is_of_one_side else found.subject,
        values=values,
        relative_tolerance=found.leeway or SAME_SETTING,
    )


def have_one_setting(found: Difference, other: Difference) -> bool:
    """Says whether two findings have settings in common, and the same values for all of those."""
    common = found.values.keys() & other.values.keys()
    extent = Extent("", values=_written(other, common), relative_tolerance=other.leeway or SAME_SETTING)
    return bool(common) and Allowance(None, "", _written(found, common)).describes(extent)


def differing_parts(values: Mapping[str, tuple[Any, Any]]) -> dict[str, tuple[Any, Any]]:
    """Of a setting that has parts, a fit may not pin down those that both sides share."""
    parts: dict[str, tuple[Any, Any]] = {}
    for name, (a, b) in values.items():
        if dataclasses.is_dataclass(a) and type(a) is type(b):
            parts |= {field: (own, vars(b)[field]) for field, own in vars(a).items() if own != vars(b)[field]}
        else:
            parts[name] = a, b
    return parts


def _written(found: Difference, names: Iterable[str]) -> dict[str, tuple[Value, Value]]:
    pairs = {name: [as_written(_word(value)) for value in found.values[name]] for name in names}
    return {name: (a, b) for name, (a, b) in pairs.items()}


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
    return (
        "-".join(re.findall(r"[^\s|]+", str("none" if plain is None else plain).replace("'", ""))) or "none"
    )
