"""Finds and reads baselines. They match on backend and config, never on package versions."""

import hashlib
import json
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from rlparity.baselines.formats import (
    AcceptedDifference,
    AcceptedDifferences,
    Band,
    Golden,
    ScriptBand,
    Stored,
)
from rlparity.core.errors import RlparityError
from rlparity.core.files import data_root, slug
from rlparity.core.presets import NamedConfig, build_config
from rlparity.core.records import LoopName

GOLDEN_SEED = 0

S = TypeVar("S", bound=Stored)


class UnusableBaseline(RlparityError):
    """Missing, damaged or recorded for something else: refreshing it helps."""


@dataclass(frozen=True)
class BaselinesFolder:
    path: Path
    required: bool = False  # whether an absent baseline is an error, as it is for the suites

    @classmethod
    def open(cls, path: Path | None, required: bool = False) -> "BaselinesFolder":
        """None means the baselines that come with rlparity."""
        if path is not None and not path.is_dir():
            raise RlparityError(
                f"the baselines folder {path} does not exist; create it with: "
                + shlex.join(["rlparity", "baselines", "--dir", str(path)])
            )
        return cls(path or data_root() / "baselines", required)

    @property
    def is_bundled(self) -> bool:
        return self.path == data_root() / "baselines"

    def band_path(self, backend: str, shared: NamedConfig, loop: LoopName) -> Path:
        return self.path / "bands" / shared.name / f"{slug(backend)}.{loop}.json"

    def golden_path(self, env_id: str) -> Path:
        return self.path / "golden" / f"{slug(env_id)}.json"

    def script_path(self, identity: str) -> Path:
        digest = hashlib.sha256(identity.encode(errors="backslashreplace")).hexdigest()[:8]
        name = next(word for word in shlex.split(identity) if word != "-m")
        return self.path / "scripts" / f"{slug(Path(name).name.removesuffix('.py'))[:80]}-{digest}.json"

    def script_command(self, command: str, folder: Path) -> str:
        return self._command(command, *(["--cwd", str(folder)] if folder != Path.cwd() else []))

    def script_band(self, identity: str, refresh: str) -> ScriptBand | None:
        path, fix = self.script_path(identity), f"record it with: {refresh}"
        band = self._read(path, ScriptBand, fix, self.required)
        if band and band.command != identity:
            raise UnusableBaseline(f"the baseline {path} was recorded for {band.command}; {fix}")
        return band

    def band_command(self, backend: str, shared: NamedConfig, loop: LoopName) -> str:
        return self._command(backend, *shared.arguments, *(["--loop", "own"] if loop == "own" else []))

    def golden_command(self, env_id: str) -> str:
        return self._command("--only", "env", "--set", f"env_id={env_id}")

    def band(self, backend: str, shared: NamedConfig, loop: LoopName = "shared") -> Band | None:
        path = self.band_path(backend, shared, loop)
        fix = f"refresh it with: {self.band_command(backend, shared, loop)}"
        band = self._read(path, Band, fix, self.required)
        if band is None:
            return None
        try:
            mismatches = build_config(band.config).differences(shared.config)
        except RlparityError as error:
            raise UnusableBaseline(f"the baseline {path} is damaged ({error}); {fix}") from error
        if (band.backend, band.loop) != (backend, loop):
            mismatches.append(f"backend: {band.backend} in loop {band.loop} against {backend}")
        if mismatches:
            raise UnusableBaseline(
                f"the baseline {path} was recorded with other settings ({'; '.join(mismatches)}); {fix}"
            )
        return band

    def golden(self, env_id: str) -> Golden | None:
        path, fix = self.golden_path(env_id), f"refresh it with: {self.golden_command(env_id)}"
        golden = self._read(path, Golden, fix, self.required)
        if golden and (golden.config, golden.seeds) != ({"env_id": env_id}, [GOLDEN_SEED]):
            raise UnusableBaseline(f"the baseline {path} was recorded for another environment or seed; {fix}")
        return golden

    def accepted_differences(self) -> list[AcceptedDifference]:
        path = self.path / "accepted-differences.json"
        stored = self._read(path, AcceptedDifferences, "fix it by hand", required=False)
        return stored.migrated() if stored else []

    def _command(self, *arguments: str) -> str:
        words = ["rlparity", "baselines", *arguments, "--dir"]
        if self.is_bundled and not (data_root() / "Makefile").exists():
            # An installed copy's files are replaced by the next upgrade, so users keep their own.
            advice = "  # then pass --baselines baselines, or --rlparity-baselines=baselines to pytest"
            return shlex.join([*words, "baselines"]) + advice
        return shlex.join([*words, str(self.path)]) + ("  # or: make baselines" if self.is_bundled else "")

    @staticmethod
    def _read(path: Path, model: type[S], fix: str, required: bool) -> S | None:
        try:
            document = json.loads(path.read_bytes())
            version = document.get("format_version") if isinstance(document, dict) else None
            if isinstance(version, int) and version > model.newest_format:
                raise RlparityError(
                    f"the baseline {path} has format {version}, from a newer rlparity; upgrade rlparity"
                )
            return model.model_validate(document)
        except FileNotFoundError:
            if required:
                raise UnusableBaseline(f"the baseline {path} is missing; {fix}") from None
            return None
        except OSError as error:
            raise RlparityError(f"cannot read the baseline {path}: {error.strerror}") from error
        except ValidationError as error:
            problem = error.errors()[0]
            where = "".join(f"{part}: " for part in problem["loc"])
            raise UnusableBaseline(
                f"the baseline {path} is damaged ({where}{problem['msg']}); {fix}"
            ) from error
        except ValueError as error:
            raise UnusableBaseline(f"the baseline {path} is damaged (not JSON: {error}); {fix}") from error
