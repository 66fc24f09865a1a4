"""What the names of files and folders say about runs: which are seeds, and which are parts of one."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from rlparity.logs.folders import Listing
from rlparity.logs.scalars import is_event_file
from rlparity.logs.splitting import PHASE

SEED_FOLDER = re.compile(r"seed[-_= ]?\d+$", re.IGNORECASE)


def place_of(path: Path) -> Path:
    """An event file's own name says only when and where it was written."""
    return path.parent if is_event_file(path) else path


def phases_of(path: Path) -> tuple[str, ...]:
    """Those that it names, as seed0/eval/ and seed0_train.csv do."""
    return tuple(found[0] for found in PHASE.finditer(str(place_of(path))))


def is_of_evaluation(path: Path) -> bool:
    return any(PHASE.findall(str(place_of(path)))[-1:])


def without_phase(path: Path) -> tuple[str, ...]:
    """Alike for the logs of one run's training and of its evaluation."""
    parts = (re.sub(r"[-_. ]+", "_", PHASE.sub("", part)).strip("_") for part in place_of(path).parts)
    return tuple(filter(None, parts))


def _name(path: Path) -> str:
    """A file's without its extensions."""
    return path.name if path.is_dir() else re.sub(r"(\.[a-z][a-z0-9]*)+$", "", path.name.lower())


def _pattern(name: str) -> str:
    return re.sub(r"\d+", "#", name)


def _numbers(name: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall("[0-9]+", name)))


class Layout:
    """A folder, seen from the logs in it that are known to be runs."""

    def __init__(self, listing: Listing, runs: Iterable[Path]) -> None:
        self.root = listing.root
        self.runs = set(runs)
        self._counts = Counter(place for run in self.runs for place in self._down_to(run))
        self._contents: dict[Path, set[str]] = defaultdict(set)
        for file in listing.files:
            unsigned = file.with_name("events") if is_event_file(file) else file
            for folder in self._down_to(file.parent):
                self._contents[folder].add(_pattern(str(unsigned.relative_to(folder))))
        # Of the files and folders that are or hold runs, each with the folder that it lies in.
        taken = self._counts.keys() - {self.root}
        self._names = {(path.parent, _name(path)) for path in taken}
        self._patterns = {(path.parent, path.is_dir(), _pattern(_name(path))) for path in taken}
        self._numbers = {(path.parent, _numbers(_name(path))) for path in taken}
        self._phases = set(map(without_phase, taken))
        self._usual = Counter((path.parent, name) for path in taken for name in self._contents[path])
        self._log_names = {(run.parent.parent, run.name) for run in self.runs}

    def _down_to(self, path: Path) -> list[Path]:
        parts = path.relative_to(self.root).parts
        return [self.root.joinpath(*parts[:depth]) for depth in range(len(parts) + 1)]

    def _branch(self, path: Path) -> Path:
        """The highest folder above `path`, or else `path` itself, that holds no run."""
        return next((above for above in self._down_to(path) if above not in self._counts), path)

    def seed_of(self, path: Path) -> Path | None:
        """The file or folder without a run that `path` is in, if it looks like neighbours that are runs."""
        branch = self._branch(path)
        if is_event_file(branch) or (branch.parent, _name(branch)) in self._names:
            return None  # seed0.jsonl beside seed0.csv
        if branch in self._counts or without_phase(branch) in self._phases:
            return None
        is_alike = (
            (branch.parent, branch.is_dir(), _pattern(_name(branch))) in self._patterns
            or any(self._usual[branch.parent, name] > 1 for name in self._contents[branch])
            or (path.parent == branch and (branch.parent, path.name) in self._log_names)
        )
        return branch if is_alike else None

    def is_part_of_a_run(self, path: Path) -> bool:
        """It lies in the folder of a single run, or has the name or the number of one."""
        folder, name = (branch := self._branch(path)).parent, _name(branch)
        has_number = bool(_numbers(name)) and (folder, _numbers(name)) in self._numbers
        return self._counts[folder] == 1 or (folder, name) in self._names or has_number


def same_seed(root: Path, runs: Sequence[Path]) -> Iterator[tuple[Path, Path]]:
    """Pairs that may be two logs of one seed, or two experiments: s0/actor and s0/learner, ppo/0, sac/0."""
    by_seed_folder: dict[Path, Path] = {}
    by_numbers: dict[tuple[int, ...], dict[str, Path]] = defaultdict(dict)
    by_folder: dict[Path, dict[str, Path]] = defaultdict(dict)
    for run in runs:
        for folder in run.relative_to(root).parents:
            if SEED_FOLDER.search(folder.name) and by_seed_folder.setdefault(folder, run) != run:
                yield by_seed_folder[folder], run
        place = place_of(run).relative_to(root)
        by_numbers[_numbers(str(place))].setdefault(_pattern(str(place)), run)
        by_folder[place.parent].setdefault(_pattern(place.name), run)
    by_numbers.pop((), None)
    # The same several names must recur, or two seeds that happen to share a number would be suspected.
    for groups in (by_numbers.values(), by_folder.values()):
        counts = Counter(frozenset(named) for named in groups)
        for named in groups:
            if len(named) > 1 and counts[frozenset(named)] > 1:
                first, second, *_ = named.values()
                yield first, second
