"""Reading and validating settings. Each algorithm supplies its own keys by subclassing `Config`."""

import itertools
import json
import re
import tomllib
from collections.abc import Container, Iterable, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PositiveInt, ValidationError

from rlparity.core.errors import RlparityError, unknown_name

T = TypeVar("T")
Settings = Mapping[str, Any]
NO_SETTINGS: Settings = MappingProxyType({})

Share = Annotated[float, Field(ge=0, le=1)]
# Far above real use. A slip beyond them would fill the memory or never end, and is better refused at once.
MOST_LAYERS, MOST_UNITS, MOST_WEIGHTS = 16, 8192, 20_000_000
LARGEST_BATCH, MOST_REPEATS = 262_144, 1_000_000


def _not_too_large(sizes: tuple[int, ...]) -> tuple[int, ...]:
    weights = sum(inputs * outputs for inputs, outputs in itertools.pairwise(sizes))
    if len(sizes) > MOST_LAYERS or max(sizes, default=0) > MOST_UNITS or weights > MOST_WEIGHTS:
        raise ValueError(
            f"it should have at most {MOST_LAYERS} layers of at most {MOST_UNITS:,} units, "
            f"with at most {MOST_WEIGHTS:,} weights between them"
        )
    return sizes


Sizes = Annotated[tuple[PositiveInt, ...], Field(strict=False), AfterValidator(_not_too_large)]
Count = Annotated[int, Field(ge=0, le=MOST_REPEATS)]
PositiveCount = Annotated[int, Field(gt=0, le=MOST_REPEATS)]


class Config(BaseModel):
    model_config = ConfigDict(frozen=True, strict=True, extra="forbid", allow_inf_nan=False)

    algorithm: str
    env_id: str
    device: Literal["cpu", "cuda", "cuda-tf32"] = "cpu"
    if TYPE_CHECKING:  # each algorithm places these among its own keys
        batch_size: int
        cycles: int
        eval_every: int
        eval_episodes: int

    @property
    def device_kind(self) -> str:
        """What a learner is told. Its worker's environment switches TF32."""
        return self.device.removesuffix("-tf32")

    def ends_interval(self, cycle: int) -> bool:
        """Cycles count from 1. The last always ends an interval, so that no batch goes unlogged."""
        return cycle == self.cycles or (self.eval_every > 0 and cycle % self.eval_every == 0)

    @property
    def evaluations(self) -> int:
        """How many points a learning curve gets."""
        return -(-self.cycles // self.eval_every) if self.eval_every and self.eval_episodes else 0

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Self:
        for key in settings:
            if key not in cls.model_fields:
                raise unknown_name("config key", key, cls.model_fields)
        try:
            return cls.model_validate(dict(settings))
        except ValidationError as error:
            problem = error.errors()[0]
            key = str(problem["loc"][0])
            value = settings.get(key, cls.model_fields[key].default)
            advice = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
            advice = advice.replace("a valid tuple", "a list, such as [64, 64]")
            raise RlparityError(f"{key} = {value!r} is not valid: {advice}") from error

    def as_spec(self, spec_type: type[T], **given: Any) -> T:
        """What a learner is told. Fields that are not given are the settings of the same names."""
        settings = {name: getattr(self, name) for name in spec_type.__annotations__.keys() - given}
        return spec_type(**settings | given | {"device": self.device_kind})

    def settings(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def differences(self, other: "Config", ignoring: Container[str] = ()) -> list[str]:
        """Each setting that differs, as 'key: ours against theirs'."""
        ours, theirs = self.settings(), other.settings()
        return [
            f"{key}: {ours.get(key)} against {theirs.get(key)}"
            for key in ours | theirs
            if ours.get(key) != theirs.get(key) and key not in ignoring
        ]


def read_settings(path: Path) -> dict[str, Any]:
    try:
        settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise RlparityError(f"cannot read the config file {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise RlparityError(f"the config file {path} is not UTF-8 text; save it as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        raise RlparityError(f"the config file {path} is not valid TOML: {error}") from error
    lowered = {key.lower(): value for key, value in settings.items()}
    return lowered if len(lowered) == len(settings) else settings  # two spellings of one key are an error


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """KEY=VALUE with a TOML value. A word needs no quotes, since shells remove them."""
    settings = {}
    for assignment in assignments:
        key, equals, value = (part.strip() for part in assignment.partition("="))
        if not (key and equals):
            raise RlparityError(f"{assignment!r} is not KEY=VALUE; write, for example, tau=0.05")
        try:
            settings[key] = tomllib.loads(f"value = {value}")["value"]
        except tomllib.TOMLDecodeError as error:
            if not value[:1].isalpha():
                raise RlparityError(
                    f"the value in {assignment!r} is not valid TOML; values look like 0.05, true or [64, 64]"
                ) from error
            settings[key] = value
    return settings


def as_assignments(settings: Settings) -> tuple[str, ...]:
    """As `--set` takes them. JSON's numbers, lists and strings are TOML's too."""

    def shown(value: Any) -> str:
        is_word = isinstance(value, str) and re.fullmatch(r"(?!true|false|inf|nan)[a-zA-Z][\w./:-]*", value)
        return str(value) if is_word else json.dumps(False if value is None else value, ensure_ascii=False)

    return tuple(f"{key}={shown(value)}" for key, value in settings.items())
