"""Running the scenarios of one pytest process."""

import inspect
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec
import pytest
from msgspec import structs

from harness.checks.check import Evidence, Finding
from harness.errors import Stuck, Unsupported, WrongUse, gist
from harness.farm.farm import Farm
from harness.kernels.library import good
from harness.report import vet_folder
from harness.report.terminal import explain
from harness.results import Result
from harness.results.expectations import Expectations
from harness.runner import SCENARIO_RAN, run_scenario
from harness.runner.catalogue import catalogue_folder, count_scenarios
from harness.runner.commands import AGAIN, anchored, pasteable
from harness.runner.lookup import DEFAULT, find_target
from harness.targets.interface import Target
from harness.userfiles import vet_output
from rpcstack.tasks import ungrouped

_FARM = pytest.StashKey[Farm]()
_TITLE = pytest.StashKey[str]()
_RESULT = pytest.StashKey[Result]()


class Simulations(NamedTuple):
    """What the fixture `simulations` gives a test."""

    seed: int
    report: Callable[[Result], None]  # Also passes or fails the test.


class ScenarioRunner:
    """Gives each test its farm, runs it, and turns its result into a pass or a failure."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._seed: int = config.getoption("rpc_seed")
        self._arguments: dict[str, str] = {}
        self.targets: dict[str, Target] = {}
        try:
            for argument in dict.fromkeys(config.getoption("rpc_target") or DEFAULT):
                target = find_target(argument)
                name = target.description.name
                if name in self.targets:
                    raise WrongUse(f"two targets are named {name}; set name in {argument}")
                self.targets[name], self._arguments[name] = target, argument
            expected, written = map(config.getoption, ("rpc_expected", "rpc_write_expected"))
            self._expectations = Expectations.read_all(map(Path, expected or ()))
            vet_folder(config.invocation_params.dir / config.getoption("rpc_report"))
            if written:
                vet_output(Path(written), b"", "an expectations file")
                if Path(written).exists():  # It is about to be updated.
                    Expectations.read(Path(written))
        except WrongUse as error:
            raise pytest.UsageError(str(error)) from None

    def try_targets(self) -> None:
        """Start once each target whose programs are not this package's own."""
        workers = self._config.getoption("numprocesses", None)
        for name, target in self.targets.items():
            if target.description.most_devices and workers not in (None, 0, 1):
                raise pytest.UsageError(
                    f"scenarios side by side would fight over the device(s) of {name}; run one at "
                    "a time, with --jobs 1 or without -n"
                )
            if self._arguments[name] not in DEFAULT:
                farm = Farm(target)
                try:
                    run_scenario(farm, partial(_try_a_good_kernel, farm), checks=())
                except WrongUse as error:
                    raise pytest.UsageError(str(error)) from None

    def prepare(self, item: pytest.Item) -> None:
        item.stash[_TITLE] = _title_of(item)  # pytest-trio will replace the function.
        if inspect.iscoroutinefunction(getattr(item, "function", None)):
            item.add_marker(pytest.mark.trio(run=partial(self._run, item)), append=False)

    def new_farm(self, item: pytest.Item, target: str) -> Farm:
        if not item.get_closest_marker("trio"):
            pytest.fail("a test that takes the farm fixture must be `async def`", pytrace=False)
        item.stash[_FARM] = Farm(self.targets[target], self._seed)
        return item.stash[_FARM]

    def simulations(self, item: pytest.Item) -> Simulations:
        def report(result: Result) -> None:
            scenario, title, command = self._identify(item)
            self._conclude(
                item, structs.replace(result, scenario=scenario, title=title, command=command)
            )

        return Simulations(self._seed, report)

    def collect(self, item: pytest.Item, report: pytest.TestReport) -> str | None:
        """A scenario that never came to be judged is in the report too."""
        target = _target_of(item)
        if _RESULT in item.stash:
            result = item.stash[_RESULT] if report.when == "call" else None
        elif target and not report.passed and report.when != "teardown":
            scenario, title, command = self._identify(item)
            skipped, findings = None, []
            if report.skipped:
                reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else "xfail"
                skipped = reason.removeprefix("Skipped: ")
            else:
                evidence = [Evidence(0, "harness", report.longreprtext)]
                summary = report.longreprtext.strip().rpartition("\n")[2]
                findings = [Finding(SCENARIO_RAN, "inconclusive", summary, evidence)]
            about = self.targets[target].description
            result = Result(
                scenario,
                target,
                about.is_simulated,
                title,
                command,
                findings,
                skipped,
                question=about.question,
                driver=about.driver,
            )
        else:
            result = None
        if result and target and _is_shipped(item):
            result = structs.replace(result, catalogue_size=count_scenarios())
        return msgspec.json.encode(result).decode() if result else None

    def _run(self, item: pytest.Item, test: Callable[[], Awaitable[None]], **_: object) -> None:
        async def scenario() -> None:
            try:
                with ungrouped():
                    await test()
            except pytest.fail.Exception as failure:
                raise AssertionError(str(failure)).with_traceback(failure.__traceback__) from None

        farm = item.stash[_FARM]
        try:
            judged = run_scenario(farm, scenario)
        except Unsupported as reason:
            pytest.skip(str(reason))
        except WrongUse as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        self._conclude(item, judged.result(farm, *self._identify(item)))

    def _conclude(self, item: pytest.Item, result: Result) -> None:
        result = item.stash[_RESULT] = self._expectations.apply(result)
        if not result.is_as_expected:
            pytest.fail(explain(result), pytrace=False)
        if result.violations:
            pytest.xfail(", ".join(finding.check for finding in result.violations))

    def _identify(self, item: pytest.Item) -> tuple[str, str, str]:
        """Its name without the target, its title, and the command that runs it again."""
        target = _target_of(item) or "sim"
        name, argument = scenario_name(item), anchored(self._arguments[target])
        is_long = self._config.getoption("rpc_long")
        if _is_shipped(item):
            flags = f"--target={argument}", f"--seed={self._seed}", f"--report={AGAIN}"
            command = pasteable("rpcharness", ["run", name, *flags, *["--long"] * is_long])
        else:
            node = f"{item.path}::{item.nodeid.partition('::')[2]}"
            flags = f"--rpc-target={argument}", f"--rpc-seed={self._seed}", f"--rpc-report={AGAIN}"
            command = pasteable("pytest", [node, *flags, *["--rpc-long"] * is_long])
        return name, item.stash.get(_TITLE, _title_of(item)), command


def scenario_name(item: pytest.Item) -> str:
    """Without its target, or its folder, which depends on where pytest runs."""
    test = item.nodeid.partition("::")[2]
    function, _, parameters = f"{item.path.name}::{test}".partition("[")
    rest = f"-{parameters[:-1]}-".replace(f"-{_target_of(item) or 'sim'}-", "-", 1)[1:-1]
    return f"{function}[{rest}]" if rest else function


def _is_shipped(item: pytest.Item) -> bool:
    return item.path.resolve().parent == catalogue_folder().resolve()


async def _try_a_good_kernel(farm: Farm) -> None:
    """If even this fails, the set-up is at fault, and no scenario would say anything true."""
    device, name = await farm.add_device(), farm.target.name
    try:
        ended = await farm.attempt(good)
    except Stuck:
        raise WrongUse(
            f"the server of {name} registers, but gives no session at {device.address}; check "
            "that it listens there, and any forward on the way"
        ) from None
    if ended.outcome != "ok":
        raise WrongUse(
            f"the server of {name} cannot run a good kernel; check kernels and compiler in its "
            f"target file, and that its work folder is not mounted noexec ({gist(ended.message)})"
        )


def _title_of(item: pytest.Item) -> str:
    return " ".join((inspect.getdoc(getattr(item, "function", None)) or "").split())


def _target_of(item: pytest.Item) -> str | None:
    callspec = getattr(item, "callspec", None)
    return callspec.params.get("farm") if callspec else None
