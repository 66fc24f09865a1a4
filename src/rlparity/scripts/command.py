"""A COMMAND: `[NAME=value]... PYTHON [its options] script.py ARGS`, or the same with `-m module`."""

import os
import re
import shlex
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from rlparity.core.errors import RlparityError

FORM = 'give it as "python script.py ARGS" or "python -m module ARGS"'
OPTIONS_WITH_A_VALUE = ("-X", "-W", "--check-hash-based-pycs")
SHELL_OPERATORS = ("|", "||", "&", "&&", ";", ">", ">>", "<", "2>&1", "2>", "&>")


@dataclass(frozen=True)
class Command:
    side: str
    text: str
    folder: Path
    variables: Mapping[str, str]
    python: tuple[str, ...]  # with its options
    arguments: tuple[str, ...]  # from the script, or from `-m`, on

    def __str__(self) -> str:
        return f"{self.side} ({self.text})"

    @property
    def name(self) -> str:
        return self.arguments[1] if self.arguments[0] == "-m" else Path(self.arguments[0]).stem

    @property
    def script(self) -> Path | None:
        return None if self.arguments[0] == "-m" else self.folder / self.arguments[0]

    def with_seed(self, seed: int) -> "Command":
        return parse_command(self.side, self.text, self.folder, seed=seed)

    def identity(self, root: Path) -> str:
        """The script's path from `root` and its arguments: the same on another machine or Python."""
        words = shlex.split(self.text)
        arguments = words[len(words) - len(self.arguments) + (1 if self.script else 2) :]
        start = (
            [os.path.relpath(self.script.resolve(), root.resolve())] if self.script else self.arguments[:2]
        )
        return shlex.join([*start, *arguments])


def parse_command(
    side: str, text: str, folder: Path | None = None, option: str = "--cwd", seed: int = 0
) -> Command:
    def refuse(problem: str) -> RlparityError:
        return RlparityError(f"{side} ({text}): {problem}")

    folder = (folder or Path.cwd()).absolute()
    if not folder.is_dir():
        raise refuse(f"there is no folder {folder}; correct {option}")
    try:
        words = shlex.split(text.replace("{seed}", str(seed)))
    except ValueError as error:
        raise refuse(f"cannot split it into words: {str(error).lower()}; check its quotes") from error
    if operators := [word for word in words if word in SHELL_OPERATORS]:
        raise refuse(
            f"no shell runs it, so {operators[0]} has no meaning; {FORM}, and a folder with {option}"
        )
    variables = {}
    while words and (assignment := re.fullmatch(r"([A-Za-z_]\w*)=(.*)", words[0], re.DOTALL)):
        variables[assignment[1]] = assignment[2]
        words.pop(0)
    if not words or words[0].endswith((".py", ".sh", ".ipynb")):
        raise refuse(f"it must start with a Python interpreter; {FORM}")

    python = [_find_python(words.pop(0), folder, variables)]
    if python[0] is None:
        raise refuse("its Python was not found; give the path of the interpreter, such as .venv/bin/python")
    while words and words[0].startswith("-") and not words[0].startswith("-m"):
        option = words.pop(0)
        if option in ("-c", "-i", "-"):
            raise refuse(f"Python's {option} runs no script; {FORM}")
        python += [option, *words[:1]] if option in OPTIONS_WITH_A_VALUE else [option]
        words = words[option in OPTIONS_WITH_A_VALUE :]
    if words and words[0].startswith("-m") and words[0] != "-m":
        words[:1] = ["-m", words[0][2:]]
    if words in ([], ["-m"]):
        raise refuse(f"it names no script; {FORM}, all in one pair of quotes")
    if words[0] != "-m":
        words[0] = os.path.expanduser(words[0])  # noqa: PTH111
        if not (folder / words[0]).exists():
            hint = f"correct the path, or give its folder with {option}"
            is_python = re.match(r"python|pypy", Path(python[0]).name)
            raise refuse(f"there is no script {words[0]} in {folder}; {hint if is_python else FORM}")
    return Command(side, text, folder, variables, tuple(map(str, python)), tuple(words))


def _find_python(word: str, folder: Path, variables: Mapping[str, str]) -> str | None:
    """Links are not followed: a virtual environment is told by the path that its Python was started with."""
    word = os.path.expanduser(word)  # noqa: PTH111
    if "/" in word:
        return shutil.which(folder / word) or shutil.which(Path(word).absolute())
    return shutil.which(word, path=variables.get("PATH"))
