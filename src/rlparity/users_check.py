"""What the fixture `rlparity_check` hands to a user's test."""

import argparse
import dataclasses
import inspect
import warnings
from dataclasses import dataclass
from typing import Any

import pytest

from rlparity.errors import RlparityError
from rlparity.files import slug
from rlparity.flags import optional_count
from rlparity.public import Result, as_result, carry_out, check, make_request
from rlparity.report.artefacts import DEFAULT_FOLDER

LONGEST_FOLDER_NAME = 200


@dataclass(frozen=True)
class UsersCheck:
    options: argparse.Namespace
    test: str

    def __call__(self, *learners: Any, **arguments: Any) -> Result:
        """Bad input and crashes fail the test too, with their message in place of a traceback."""
        __tracebackhide__ = True
        try:
            result = self._check(inspect.signature(check).bind(*learners, **arguments).arguments)
        except RlparityError as error:
            message = str(error)
        else:
            if result.verdict == "equivalent":
                print(result.text)  # its notes reach `-rP` and the JUnit file
                return result
            message = result.text
        pytest.fail(message, pytrace=False)

    def _check(self, arguments: dict[str, Any]) -> Result:
        request, options = make_request(**arguments), self.options
        folder = (options.rlparity_out or DEFAULT_FOLDER) / slug(self.test)[-LONGEST_FOLDER_NAME:]
        request = dataclasses.replace(
            request,
            baselines=request.baselines or options.rlparity_baselines,
            out=request.out or folder,
            jobs=optional_count(options.rlparity_jobs, "--rlparity-jobs"),
            fresh=options.rlparity_fresh,
            resume=options.rlparity_resume,
            scheduler=options.rlparity_scheduler,
            timeout=optional_count(options.rlparity_timeout, "--rlparity-timeout"),
        )
        result, files = carry_out(request, progress=options.capture == "no", accept_stored=True)
        for note in (note for rung in result.rungs.values() for note in rung.stale):
            warnings.warn(note, stacklevel=3)
        return as_result(result, files)
