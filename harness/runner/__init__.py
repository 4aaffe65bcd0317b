"""Running one scenario: act, heal, judge."""

import re
import traceback
import warnings
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from harness.checks import STANDARD
from harness.checks.advice import advise
from harness.checks.check import Check, Evidence, Finding
from harness.checks.death import job_is_dead
from harness.errors import OutOfReach, Stuck, Unsupported, WrongUse
from harness.farm.farm import Farm
from harness.history import History
from harness.history.ledger import draw_up
from harness.results import Result
from harness.results.answers import find_answer
from harness.results.devices import account_for_devices
from harness.results.measures import measure
from harness.results.timeline import chart
from rpcstack.tasks import leaves

OWN_ASSERTIONS = "scenario's assertions"
SCENARIO_RAN = "scenario ran"
_NEVER_AWAITED = r"coroutine .* was never awaited"
_PLUMBING = re.compile(
    r"/(trio|pytest_trio|outcome|harness/(plugin|runner))/|/(contextlib|tasks)\.py$"
)


class JudgedHistory(NamedTuple):
    """A scenario's history, and what the checks made of it."""

    history: History
    findings: list[Finding]

    def result(self, farm: Farm, scenario: str, title: str, command: str) -> Result:
        ledger = draw_up(self.history)
        return Result(
            scenario,
            farm.target.name,
            farm.target.is_simulated,
            title,
            command,
            self.findings,
            duration_s=round(self.history.end, 3),
            timeline=chart(self.history, ledger),
            measures=measure(self.history),
            ledger=ledger,
            figures=farm.figures,
            notes=farm.notes,
            question=farm.target.question,
            driver=farm.target.driver,
            answer=find_answer(self.history, farm.row) if farm.row else None,
            devices=account_for_devices(self.history),
        )


def run_scenario(
    farm: Farm, scenario: Callable[[], Awaitable[object]], checks: Sequence[Check] = STANDARD
) -> JudgedHistory:
    """Raises Unsupported or WrongUse. Any other failure is a finding."""
    mishaps: list[tuple[float, Exception]] = []
    is_healed = False

    async def conduct() -> None:
        nonlocal is_healed
        try:
            async with farm.opened():
                try:
                    await scenario()
                except (AssertionError, Stuck) as error:
                    mishaps.append((farm.now, error))
                await farm.heal()
                is_healed = True
        except (Unsupported, WrongUse):
            raise
        except Exception as error:
            mishaps.append((farm.now, error))

    with warnings.catch_warnings(record=True) as warned:
        warnings.filterwarnings("always", _NEVER_AWAITED)
        farm.run(conduct)
    for one in warned:
        if re.match(_NEVER_AWAITED, str(one.message)):  # The scenario did not do what it says.
            raise WrongUse(f"{Path(one.filename).name}:{one.lineno}: {one.message}")
        warnings.warn_explicit(one.message, one.category, one.filename, one.lineno)
    history = History(farm.target, farm.recorder.events)
    findings = [check(history) for check in (*checks, *farm.extra_checks)]
    if not is_healed:
        findings = list(map(_withdraw, findings))
    is_explained = any(finding.verdict == "violated" for finding in findings)
    for t, error in mishaps:
        if not (isinstance(error, Stuck) and is_explained):
            if is_healed:
                findings.append(_describe(t, error))
            else:  # It is the cause of the other doubts.
                findings.insert(0, _withdraw(_describe(t, error)))
    return JudgedHistory(history, _apply_controls(advise(findings, history), farm.must_violate))


def _withdraw(finding: Finding) -> Finding:
    """Trouble of the harness's or the scenario's own has cut the history short."""
    # A job that was seen alive stays so. All else may rest on what never got to happen.
    if finding.verdict != "violated" or finding.check == job_is_dead.name:
        return finding
    return Finding(finding.check, "not applicable", "the scenario broke off", finding.evidence)


def _describe(t: float, error: Exception) -> Finding:
    if isinstance(error, AssertionError):
        frame = traceback.extract_tb(error.__traceback__)[-1]
        text = str(error) or str(frame.line)
        evidence = [Evidence(t, f"{Path(frame.filename).name}:{frame.lineno}", text)]
        advice = "Compare the scenario's code with the timeline."
        return Finding(OWN_ASSERTIONS, "violated", text.splitlines()[0], evidence, advice)
    if isinstance(error, OutOfReach):
        return Finding(SCENARIO_RAN, "inconclusive", str(error))
    evidence = [Evidence(t, "harness", _trace(leaf)) for leaf in leaves(error)]
    return Finding(SCENARIO_RAN, "inconclusive", evidence[0].text.splitlines()[0], evidence)


def _trace(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    trace = traceback.format_list([one for one in frames if not _PLUMBING.search(one.filename)])
    return "".join([f"{type(error).__name__}: {error}\n", *trace])


def _apply_controls(findings: list[Finding], must_violate: list[str]) -> list[Finding]:
    names = [one.check for one in findings]
    if unknown := [name for name in must_violate if name not in names]:
        raise WrongUse(
            f"there is no check {unknown[0]!r}; add it with farm.add_check, or name one of: "
            + "; ".join(names)
        )
    caught = [one for one in findings if one.verdict == "violated" and one.check in must_violate]
    missed = [name for name in must_violate if name not in (one.check for one in caught)]
    return [
        *(structs.replace(one, expected="control") if one in caught else one for one in findings),
        *(
            Finding("negative control", "inconclusive", f"'{name}' should have been violated")
            for name in missed
        ),
    ]
