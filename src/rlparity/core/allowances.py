"""The one rule for allowances: each excuses one difference, so that it can hide no other."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from rlparity.core.errors import RlparityError
from rlparity.core.findings import Extent, Value
from rlparity.core.flags import names

ROUNDING = 1e-6  # relative: numbers are stored and printed with seven digits
SEPARATOR = " | "


@dataclass(frozen=True)
class Allowance:
    """A narrow one has the place and the values of a difference. A bare one has only its cause."""

    cause: str | None
    place: str | None = None
    values: Mapping[str, tuple[Value, Value]] = field(default_factory=dict)
    size: float = 0.0

    @classmethod
    def narrow(cls, cause: str | None, extent: Extent) -> Self:
        values = {name: (as_written(own), as_written(other)) for name, (own, other) in extent.values.items()}
        return cls(cause, extent.place, values, float(as_written(extent.size)))

    @classmethod
    def parse(cls, text: str) -> Self:
        """Reads what `str` gives, such as `learning-rate | the actor | rate 0.005 against 0.01`."""
        cause, *parts = (part.strip() for part in text.split("|"))
        values, size = {}, 0.0
        for part in parts[1:]:
            if found := re.fullmatch(r"(.+) (\S+) against (\S+)", part):
                values[found[1]] = _value(found[2]), _value(found[3])
            elif isinstance(number := _value(part.removeprefix("size ")), float):
                size = number
            else:
                raise RlparityError(
                    f"cannot read {part!r} in the allowance {text!r}; paste it as it was printed"
                )
        return cls(
            None if parts and cause == "unexplained" else cause, parts[0] if parts else None, values, size
        )

    def __str__(self) -> str:
        parts = [self.cause or "unexplained", *([] if self.place is None else [self.place])]
        parts += [f"{name} {_text(own)} against {_text(other)}" for name, (own, other) in self.values.items()]
        return SEPARATOR.join([*parts, f"size {_text(self.size)}"] if self.size else parts)

    def describes(self, extent: Extent) -> bool:
        if (self.place, self.values.keys()) != (extent.place, extent.values.keys()):
            return False
        pairs = [
            pair for name in self.values for pair in zip(self.values[name], extent.values[name], strict=True)
        ]
        return all(_is_same(stored, seen, extent) for stored, seen in [*pairs, (self.size, extent.size)])


def split_allowances(texts: str | Iterable[str]) -> list[str]:
    """Bare ones may be listed with commas. A narrow one may have commas of its own."""
    given = [texts] if isinstance(texts, str) else texts
    return list(dict.fromkeys(one for text in given for one in ([text] if "|" in text else names(text))))


def excuse(
    differences: Sequence[tuple[str | None, Extent]], allowances: Sequence[Allowance]
) -> dict[int, int]:
    """Maps the index of each difference that is excused to that of its allowance.

    Bare allowances take what the narrow ones leave. If they would cover more differences than they are, there
    is no telling which were meant, and they excuse none.
    """
    excused: dict[int, int] = {}
    for number, allowance in enumerate(allowances):
        for index, (cause, extent) in enumerate(differences):
            if index not in excused and cause == allowance.cause and allowance.describes(extent):
                excused[index] = number
                break
    for cause in {allowance.cause for allowance in allowances}:
        bare = [number for number, one in enumerate(allowances) if (one.cause, one.place) == (cause, None)]
        left = [index for index, (own, _) in enumerate(differences) if own == cause and index not in excused]
        if len(left) <= len(bare):
            excused |= zip(left, bare, strict=False)
    return excused


def _is_same(stored: Value, seen: Value, extent: Extent) -> bool:
    if isinstance(stored, str) or isinstance(seen, str):
        return stored == seen
    return math.isclose(
        stored, seen, rel_tol=max(extent.relative_tolerance, ROUNDING), abs_tol=extent.tolerance
    )


def _text(value: Value) -> str:
    return value if isinstance(value, str) else f"{value:.7g}"


def _value(text: str) -> Value:
    return float(text) if re.fullmatch(r"-?[\d.]*\d(e[-+]?\d+)?", text) and text.count(".") < 2 else text


def as_written(value: Value) -> Value:
    """Returns the value as it is read back from an allowance."""
    return _value(_text(value))
