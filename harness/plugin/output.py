"""Where the results of a pytest run go."""

import math
import time
from pathlib import Path

import msgspec
import pytest

from harness.errors import WrongUse
from harness.lookup import PACKAGES
from harness.report import publish, save_unfinished
from harness.results import Result, Run
from harness.results.expectations import update_expectations

_SAVE_EVERY_S = 5


class ResultsOutput:
    """Saves results as they arrive, and publishes the report at the end."""

    def __init__(self, config: pytest.Config) -> None:
        self.summary = ""
        self._folder = config.invocation_params.dir / config.getoption("rpc_report")
        self._expected: str | None = config.getoption("rpc_write_expected")
        self._run = Run.begin(config.getoption("rpc_seed"), PACKAGES)
        self._saved_at = -math.inf
        save_unfinished(self._run, self._folder)

    def add(self, result: str) -> None:
        self._run.results.append(msgspec.json.decode(result, type=Result))
        # Even a run that is killed leaves what it had finished, for `rpcharness report`.
        if time.monotonic() > self._saved_at + _SAVE_EVERY_S:
            self._run.save(self._folder)
            self._saved_at = time.monotonic()

    def finish(self, is_whole: bool) -> pytest.ExitCode | None:
        """Return the exit status, if the tests' own would be wrong."""
        self._run.finished = is_whole
        self.summary = publish(self._run, self._folder)
        if self._expected:
            try:
                update_expectations(Path(self._expected), self._run.results)
            except (WrongUse, OSError) as error:
                self.summary += f"\nThe expectations were not written: {error}"
                return pytest.ExitCode.USAGE_ERROR
            self.summary += f"\n{self._expected} now lists this run's violations, if any, as known."
        if is_whole and not self._run.has_judged:
            self.summary += "\nEvery scenario was skipped, so nothing was judged."
            return pytest.ExitCode.TESTS_FAILED
        return None
