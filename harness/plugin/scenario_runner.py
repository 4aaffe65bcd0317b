"""Running the scenarios of one pytest process."""

import inspect
from collections.abc import Awaitable, Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import pytest
from msgspec import structs

from harness.checks.check import Evidence, Finding
from harness.errors import Unsupported, WrongUse
from harness.farm.farm import Farm
from harness.guarantees import tried_by, vet_guarantees
from harness.lookup import GUARANTEES
from harness.plugin.async_plugins import claim_test, claiming_fixture, is_repeated_by_anyio
from harness.plugin.identity import former_keywords, identify, is_shipped, names_of
from harness.plugin.targets import ChosenTarget, TargetChooser
from harness.report import vet_folder
from harness.report.terminal import explain
from harness.results import Result
from harness.results.expectations import Expectations
from harness.runner import SCENARIO_RAN, run_scenario
from harness.runner.catalogue import Demands, catalogue_folder
from harness.tvm.simulation.target import Simulation
from harness.userfiles import vet_output
from pytest_rpcharness import RESULT_ATTRIBUTE
from rpcstack.tasks import ungrouped


class Simulations(NamedTuple):
    """What the fixture `simulations` gives a test."""

    seed: int
    report: Callable[[Result], None]  # Also passes or fails the test.


@dataclass
class _Scenario:
    """A test that uses one of our fixtures, on one target."""

    chosen: ChosenTarget
    demands: Demands
    unjudged: Result  # It says which scenario this is.
    farm: Farm | None = None
    result: Result | None = None


_SCENARIO = pytest.StashKey[_Scenario]()
_SIMULATION = ChosenTarget(Simulation(), "sim")  # The parameter of `simulations`.


class ScenarioRunner:
    """Gives each test its farm, runs it, and turns its result into a pass or a failure."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._seed: int = config.getoption("rpc_seed")
        self._targets = TargetChooser(config)
        with _as_usage_error():
            if not any(
                getattr(one, "__name__", "") == "pytest_trio.plugin"
                for one in config.pluginmanager.get_plugins()
            ):
                raise WrongUse("scenarios need the plugin pytest-trio; load it with -p trio")
            expected, written = map(config.getoption, ("rpc_expected", "rpc_write_expected"))
            self._expectations = Expectations.read_all(map(Path, expected or ()))
            vet_folder(config.invocation_params.dir / config.getoption("rpc_report"))
            if written:
                vet_output(Path(written), b"", "an expectations file")
                if Path(written).exists():  # It is about to be updated.
                    Expectations.read(Path(written))
        config.pluginmanager.register(self)

    def try_targets(self) -> None:
        """Those of the flag. Any other is tried before its first scenario."""
        with _as_usage_error():
            vet_guarantees(self._config.getoption("rpc_require"), GUARANTEES)
            if not self._config.getoption("rpc_target"):
                return
            is_catalogue = catalogue_folder().resolve() in map(
                Path.resolve, map(Path, self._config.args)
            )
            for chosen in self._targets.default():
                if is_catalogue and not chosen.catalogue.size:  # It would never be mentioned.
                    required = " or ".join(chosen.target.description.required)
                    raise WrongUse(f"no scenario tries {required} on {chosen.name}")
                if chosen.problem:
                    raise WrongUse(chosen.problem)

    # Collecting

    def parametrize(self, metafunc: pytest.Metafunc, fixture: str) -> None:
        if fixture == "simulations":
            metafunc.parametrize(fixture, [_SIMULATION], indirect=True, ids=[pytest.HIDDEN_PARAM])
            return
        with _as_usage_error():
            targets = self._targets.of(metafunc.definition)
        metafunc.parametrize(fixture, targets, indirect=True, ids=[one.name for one in targets])

    def belongs(self, item: pytest.Function) -> bool:
        """Whether it is in its target's catalogue. A user's own is skipped if not, to say why."""
        if not (chosen := _target_of(item)):
            return True
        with _as_usage_error():
            if chosen is _SIMULATION:
                is_chosen = chosen.argument in [one.argument for one in self._targets.default()]
                return is_chosen and not (
                    is_shipped(item) and self._config.getoption("rpc_require")
                )
            demands, target = Demands.of(item.iter_markers()), chosen.target.description
            vet_guarantees(demands.guarantees, GUARANTEES)
        is_required = not tried_by(demands.guarantees).isdisjoint(target.required)
        return not is_shipped(item) or (demands.apply_to(target) and is_required)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        for item in items:
            if isinstance(item, pytest.Function) and (chosen := _target_of(item)):
                demands = Demands.of(item.iter_markers())
                item.stash[_SCENARIO] = _Scenario(chosen, demands, identify(item, chosen, demands))
                item.extra_keyword_matches |= former_keywords(item)
                if inspect.iscoroutinefunction(item.function):
                    claim_test(item, partial(self._run, item.stash[_SCENARIO]))
        named = self._config.getoption("rpc_scenario") or ()
        if unknown := set(named).difference(*map(_names_of, items)):
            raise pytest.UsageError(
                f"no scenario matches {min(unknown)!r}; --list shows those that apply"
            )
        if unwanted := {item for item in items if not self._is_wanted(item)}:
            self._config.hook.pytest_deselected(items=[one for one in items if one in unwanted])
            items[:] = [item for item in items if item not in unwanted]

    def _is_wanted(self, item: pytest.Item) -> bool:
        if (named := self._config.getoption("rpc_scenario")) and _names_of(item).isdisjoint(named):
            return False
        if not isinstance(item, pytest.Function) or _SCENARIO not in item.stash:
            return True
        return not is_repeated_by_anyio(item)

    # Running

    def new_farm(self, item: pytest.Function) -> Farm:
        if not (scenario := item.stash.get(_SCENARIO, None)):
            pytest.fail("the farm fixture must be an argument of the test", pytrace=False)
        if not item.get_closest_marker("trio"):
            pytest.fail("a test that takes the farm fixture must be `async def`", pytrace=False)
        if self._is_marked_too_late(item, scenario.chosen):
            pytest.fail("put rpc_target on the test, its class or its module", pytrace=False)
        # The controller has tried those of the flag.
        is_tried = self._config.getoption("rpc_target") and not item.get_closest_marker(
            "rpc_target"
        )
        if not is_tried and scenario.chosen.problem:
            pytest.fail(scenario.chosen.problem, pytrace=False)
        target = scenario.chosen.target.description
        if not is_shipped(item) and (why := scenario.demands.unmet_by(target)):
            pytest.skip(why)
        scenario.farm = Farm(scenario.chosen.target, self._seed)
        return scenario.farm

    def _is_marked_too_late(self, item: pytest.Function, chosen: ChosenTarget) -> bool:
        """On a parameter or by a hook, when its targets had been chosen."""
        return chosen not in self._targets.of(item)

    def simulations(self, item: pytest.Item) -> Simulations:
        scenario = item.stash[_SCENARIO]

        def report(result: Result) -> None:
            names = "scenario", "title", "about", "command"
            identity = {name: getattr(scenario.unjudged, name) for name in names}
            self._conclude(scenario, structs.replace(result, **identity))

        return Simulations(self._seed, report)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[Any], request: pytest.FixtureRequest
    ) -> Generator[None, object, object]:
        if _SCENARIO not in request.node.stash:
            return (yield)
        with claiming_fixture(fixturedef, request.node):
            return (yield)

    def _run(self, scenario: _Scenario, test: Callable[[], Awaitable[None]], **_: object) -> None:
        async def act() -> None:
            try:
                with ungrouped():
                    await test()
            except pytest.fail.Exception as failure:
                raise AssertionError(str(failure)).with_traceback(failure.__traceback__) from None

        assert scenario.farm
        try:
            scenario.farm.needs(*scenario.demands.needs)
            judged = run_scenario(scenario.farm, act, guarantees=scenario.demands.guarantees)
        except Unsupported as reason:
            pytest.skip(str(reason))
        except WrongUse as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        self._conclude(scenario, judged.result_for(scenario.farm, scenario.unjudged))

    def _conclude(self, scenario: _Scenario, result: Result) -> None:
        result = scenario.result = self._expectations.apply(result)
        if not result.is_as_expected:
            pytest.fail(explain(result), pytrace=False)
        if known := [finding.check for finding in result.violations if finding.expected]:
            pytest.xfail(", ".join(known))

    # Reporting

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        scenario = item.stash.get(_SCENARIO, None)
        if scenario and not self._config.getoption("setuponly"):
            scenario.result, text = _agree_with(report, scenario), ""
            if report.when == "teardown":
                text = msgspec.json.encode(scenario.result or scenario.unjudged).decode()
                scenario.farm = scenario.result = None
            setattr(report, RESULT_ATTRIBUTE, text)
        return report


def _agree_with(report: pytest.TestReport, scenario: _Scenario) -> Result | None:
    """A test that was skipped, or that failed outside its checks, is in the report as such."""
    result = scenario.result
    if report.skipped and not result:
        reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else "xfail"
        return structs.replace(scenario.unjudged, skipped=reason.removeprefix("Skipped: "))
    if report.failed and (not result or result.is_as_expected):
        summary = report.longreprtext.strip().rpartition("\n")[2]
        evidence = [Evidence(0, "harness", report.longreprtext)]
        result = result or scenario.unjudged
        doubt = Finding(SCENARIO_RAN, "inconclusive", summary, evidence)
        return structs.replace(result, findings=[*result.findings, doubt], skipped=None)
    return result


@contextmanager
def _as_usage_error() -> Iterator[None]:
    try:
        yield
    except WrongUse as error:
        raise pytest.UsageError(str(error)) from None


def _target_of(item: pytest.Function) -> ChosenTarget | None:
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    return next((one for one in parameters if isinstance(one, ChosenTarget)), None)


def _names_of(item: pytest.Item) -> set[str]:
    scenario = item.stash.get(_SCENARIO, None)
    return names_of(item, scenario.unjudged.scenario if scenario else item.name)
