"""The pytest plugin's front: its options, its fixtures, and the one report of a run.

It loads into every pytest run of its environment, in projects that may have a `harness` or a `farm`
of their own. So it lies outside our package, and imports that only for a run that uses us.
"""

from collections.abc import Generator, Sequence
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from harness.farm.farm import Farm
    from harness.plugin.output import ResultsOutput
    from harness.plugin.scenario_runner import ScenarioRunner, Simulations

# Of a scenario's TestReport, which pytest-xdist carries to its controller. Empty until it is over.
RESULT_ATTRIBUTE = "rpcharness_result"
_RUNNER = pytest.StashKey["ScenarioRunner"]()


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    add = parser.getgroup("rpcharness", "RPC fault injection").addoption
    add(
        "--rpc-target",
        action="append",
        metavar="NAME|FILE",
        help="A target file, or a name that `rpcharness run --help` lists. Repeatable. Default: "
        "rpc_targets, or else rpcstack and sim.",
    )
    add(
        "--rpc-scenario",
        action="append",
        metavar="NAME",
        help="Run only this scenario. Repeatable.",
    )
    add(
        "--rpc-require",
        action="append",
        default=[],
        metavar="GUARANTEE",
        help="Run only this guarantee's scenarios, and let only it decide. Repeatable.",
    )
    add("--rpc-seed", type=int, default=0, metavar="N", help="The seed of every random choice.")
    add("--rpc-report", default="reports", metavar="DIR", help="Write the report into this folder.")
    add("--rpc-long", action="store_true", help="Run the long scenarios 12 times as long.")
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
    parser.addini("rpc_targets", "The default of --rpc-target, relative to this file.", type="args")
    _offer_fixtures(pluginmanager)


class _FarmFixture:
    @pytest.fixture
    def farm(self, request: pytest.FixtureRequest) -> "Farm":
        """A farm on each chosen target. When the test ends it is healed and judged."""
        return _runner(request.config).new_farm(request.node)


class _SimulationsFixture:
    @pytest.fixture
    def simulations(self, request: pytest.FixtureRequest) -> "Simulations":
        """For a plain test that runs many simulations itself, and reports one result."""
        return _runner(request.config).simulations(request.node)


_FIXTURES = {"farm": _FarmFixture, "simulations": _SimulationsFixture}


def _offer_fixtures(manager: pytest.PytestPluginManager) -> None:
    """Ours would override those of a plugin that was loaded earlier."""
    members = (one for plugin in manager.get_plugins() for one in vars(plugin).values())
    taken = {one.name for one in members if type(one) is type(_FarmFixture.farm)}
    for name, holder in _FIXTURES.items():
        if name not in taken:
            manager.register(holder(), f"rpcharness-{name}")


def _is_ours(name: str, definitions: Sequence[pytest.FixtureDef[object]]) -> bool:
    """The last definition is the one in force. It may build on the one before."""
    for definition in reversed(definitions):
        if definition.func.__module__ == __name__:
            return True
        if name not in definition.argnames:
            break
    return False


def _runner(config: pytest.Config) -> "ScenarioRunner":
    if _RUNNER not in config.stash:
        try:
            from harness.plugin.scenario_runner import ScenarioRunner
        except ModuleNotFoundError as error:
            if not (error.name or "").startswith("harness."):
                raise
            raise pytest.UsageError(
                "this project's own module `harness` hides rpcharness's; keep the scenarios in a "
                "folder of their own, and run pytest there"
            ) from None
        config.stash[_RUNNER] = ScenarioRunner(config)
    return config.stash[_RUNNER]


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "rpc_target(NAME|FILE, ...): run this scenario on these targets, whatever --rpc-target "
        "says. A file is relative to the test's.",
    )
    config.addinivalue_line("markers", "rpc_guarantee(NAME, ...): what this scenario tries.")
    config.addinivalue_line(
        "markers", "rpc_needs(CAPABILITY, ..., policy=): leave it out for a target without these."
    )
    is_controller = not hasattr(config, "workerinput")
    if is_controller:
        config.pluginmanager.register(_Collector(config))
    flags = "target", "scenario", "require", "expected", "write_expected"
    if any(config.getoption(f"rpc_{name}") for name in flags):
        runner = _runner(config)
        if is_controller:  # Wrong use gets one message, not one for each scenario.
            runner.try_targets()


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    for name in _FIXTURES:
        if _is_ours(name, metafunc._arg2fixturedefs.get(name, ())):
            try:
                _runner(metafunc.config).parametrize(metafunc, name)
            except pytest.UsageError as error:
                raise pytest.Collector.CollectError(str(error)) from None


@pytest.hookimpl(wrapper=True)
def pytest_pycollect_makeitem(collector: pytest.Collector) -> Generator[None, object, object]:
    """Here and no later, since pytest counts whatever it has once collected."""
    made = yield
    if isinstance(made, list) and (runner := collector.config.stash.get(_RUNNER, None)):
        try:
            return [
                one for one in made if not isinstance(one, pytest.Function) or runner.belongs(one)
            ]
        except pytest.UsageError as error:
            raise pytest.Collector.CollectError(str(error)) from None
    return made


class _Collector:
    """On the controller: gathers the results of all workers into one report."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._output: ResultsOutput | None = None
        self._ended: set[str] = set()
        self._has_collected_all = True

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._has_collected_all &= not report.failed

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "teardown":
            self._ended.add(report.nodeid)
        if hasattr(report, RESULT_ATTRIBUTE):
            if not self._output:
                from harness.plugin.output import ResultsOutput

                self._output = ResultsOutput(self._config)
            if result := getattr(report, RESULT_ATTRIBUTE):
                self._output.add(result)

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if self._output:
            # Counted, since the status does not tell of every way in which a run stops short.
            is_whole = self._has_collected_all and len(self._ended) >= session.testscollected
            session.exitstatus = self._output.finish(is_whole) or exitstatus

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._output:
            terminalreporter.section("reliability")
            terminalreporter.write_line(self._output.summary)
