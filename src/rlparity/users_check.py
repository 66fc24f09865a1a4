"""What the fixtures `rlparity_check` and `rlparity_diff` hand to a user's test."""

import argparse
import dataclasses
import inspect
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import pytest

from rlparity import public_diff
from rlparity.errors import RlparityError
from rlparity.files import slug
from rlparity.flags import optional_count
from rlparity.public import Result, as_result, carry_out, check, make_request
from rlparity.public_diff import ScriptResult
from rlparity.report.artefacts import DEFAULT_FOLDER

LONGEST_FOLDER_NAME = 200
Compared = TypeVar("Compared", Result, ScriptResult)


def _assert_equivalent(compare: Callable[[], Compared]) -> Compared:
    """Bad input and crashes fail the test too, with their message in place of a traceback."""
    __tracebackhide__ = True
    try:
        result = compare()
    except RlparityError as error:
        message = str(error)
    else:
        if result.verdict == "equivalent":
            print(result.text)  # its notes reach `-rP` and the JUnit file
            return result
        message = result.text
    pytest.fail(message, pytrace=False)


@dataclass(frozen=True)
class _Fixture:
    options: argparse.Namespace
    test: str

    @property
    def folder(self) -> Path:
        return Path(self.options.rlparity_out or DEFAULT_FOLDER, slug(self.test)[-LONGEST_FOLDER_NAME:])


class UsersDiff(_Fixture):
    def __call__(self, a: str, b: str, **arguments: Any) -> ScriptResult:
        __tracebackhide__ = True
        return _assert_equivalent(lambda: self._diff(a, b, arguments))

    def _diff(self, a: str, b: str, arguments: dict[str, Any]) -> ScriptResult:
        timeout = optional_count(self.options.rlparity_timeout, "--rlparity-timeout")
        arguments = {"out": self.folder, "timeout": timeout} | arguments
        request = public_diff.make_request(a, b, **arguments)
        return public_diff.carry_out(request, progress=self.options.capture == "no")[0]


class UsersCheck(_Fixture):
    def __call__(self, *learners: Any, **arguments: Any) -> Result:
        __tracebackhide__ = True
        named = inspect.signature(check).bind(*learners, **arguments).arguments
        return _assert_equivalent(lambda: self._check(named))

    def _check(self, arguments: dict[str, Any]) -> Result:
        request, options = make_request(**arguments), self.options
        request = dataclasses.replace(
            request,
            baselines=request.baselines or options.rlparity_baselines,
            out=request.out or self.folder,
            jobs=optional_count(options.rlparity_jobs, "--rlparity-jobs"),
            fresh=options.rlparity_fresh,
            resume=options.rlparity_resume,
            scheduler=options.rlparity_scheduler,
            timeout=optional_count(options.rlparity_timeout, "--rlparity-timeout"),
        )
        result, files = carry_out(request, progress=options.capture == "no", accept_stored=True)
        for note in (note for rung in result.rungs.values() for note in rung.stale):
            warnings.warn(note, stacklevel=5)
        return as_result(result, files)
