"""The pytest plugin. It imports the engine only for a test run that uses it."""

from collections.abc import Generator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from harness.farm.farm import Farm
    from harness.plugin.output import ResultsOutput
    from harness.plugin.scenario_runner import ScenarioRunner, Simulations

_RUNNER = pytest.StashKey["ScenarioRunner"]()
RESULT_ATTRIBUTE = "rpc_result"  # Of a TestReport, which pytest-xdist carries to its controller.


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("rpc", "RPC fault injection").addoption
    add(
        "--rpc-target",
        action="append",
        metavar="NAME|FILE",
        help="A target file, or a name that `rpcharness run --help` lists. Repeatable. Default: "
        "rpcstack and sim.",
    )
    add(
        "--rpc-scenario",
        action="append",
        metavar="NAME",
        help="Run only this scenario. Repeatable.",
    )
    add("--rpc-seed", type=int, default=0, metavar="N", help="The seed of every random choice.")
    add("--rpc-report", default="reports", metavar="DIR", help="Write the report into this folder.")
    add("--rpc-long", action="store_true", help="Run the one long scenario 12 times as long.")
    add(
        "--rpc-expected",
        action="append",
        metavar="FILE",
        help="Accept the violations in this file, and fail if one of them has gone. Repeatable.",
    )
    add(
        "--rpc-write-expected",
        metavar="FILE",
        help="Save this run's violations, for --rpc-expected.",
    )


def _runner(config: pytest.Config) -> "ScenarioRunner":
    if _RUNNER not in config.stash:
        from harness.plugin.scenario_runner import ScenarioRunner

        config.stash[_RUNNER] = ScenarioRunner(config)
    return config.stash[_RUNNER]


def pytest_configure(config: pytest.Config) -> None:
    if hasattr(config, "workerinput"):
        return
    if any(config.getoption(f"rpc_{name}") for name in ("target", "expected", "write_expected")):
        _runner(config).try_targets()  # Wrong use gets one message, not one for each scenario.
    config.pluginmanager.register(_Collector(config))


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "farm" in metafunc.fixturenames:
        metafunc.parametrize("farm", list(_runner(metafunc.config).targets), indirect=True)


def _names_of(item: pytest.Item) -> set[str]:
    """Without its target, and as a list and a failure's heading show it."""
    from harness.plugin.scenario_runner import scenario_name

    return {scenario_name(item), item.nodeid, item.name}


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    unwanted, chosen = [], config.getoption("rpc_scenario")
    for item in items:
        fixtures = getattr(item, "fixturenames", ())
        if chosen and _names_of(item).isdisjoint(chosen):
            unwanted.append(item)
        elif "farm" in fixtures:
            _runner(config).prepare(item)
        elif "simulations" in fixtures and "sim" not in _runner(config).targets:
            unwanted.append(item)
    if unwanted:
        config.hook.pytest_deselected(items=unwanted)
        items[:] = [item for item in items if item not in unwanted]


@pytest.fixture
def farm(request: pytest.FixtureRequest) -> "Farm":
    """A farm on each chosen target. When the test ends it is healed and judged."""
    return _runner(request.config).new_farm(request.node, request.param)


@pytest.fixture
def simulations(request: pytest.FixtureRequest) -> "Simulations":
    """For a plain test that runs many simulations itself, and reports one result."""
    return _runner(request.config).simulations(request.node)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if _RUNNER in item.config.stash and (
        result := item.config.stash[_RUNNER].collect(item, report)
    ):
        setattr(report, RESULT_ATTRIBUTE, result)
    return report


class _Collector:
    """On the controller: gathers the results of all workers into one report."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._output: ResultsOutput | None = None
        self._is_whole = True

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if result := getattr(report, RESULT_ATTRIBUTE, None):
            self._open().add(result)

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, crashitem: str) -> None:
        """A pytest-xdist worker died, and its result with it."""
        self._is_whole = False

    def _open(self) -> "ResultsOutput":
        if not self._output:
            from harness.plugin.output import ResultsOutput

            self._output = ResultsOutput(self._config)
        return self._output

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if self._output:
            ran_to_the_end = exitstatus != pytest.ExitCode.INTERRUPTED and not session.shouldfail
            session.exitstatus = (
                self._output.finish(self._is_whole and ran_to_the_end) or exitstatus
            )

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._output:
            terminalreporter.section("reliability")
            terminalreporter.write_line(self._output.summary)
