"""Running one scenario: act, heal, judge."""

import re
import traceback
import warnings
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from harness.checks.advice import advise
from harness.checks.check import Check, Evidence, Finding, attribute, check_id
from harness.checks.death import job_is_dead
from harness.errors import OutOfReach, Stuck, Unsupported, WrongUse
from harness.farm.farm import Farm
from harness.guarantees import HAZARDS, hazard_among, vet_guarantees
from harness.history import History
from harness.history.ledger import draw_up
from harness.results import Result
from harness.results.answers import find_answer
from harness.results.devices import account_for_devices
from harness.results.measures import measure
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
    is_stuck: bool = False

    def result(self, farm: Farm, scenario: str, title: str, command: str) -> Result:
        target = farm.target
        return self.result_for(
            farm, Result(scenario, target.name, target.is_simulated, title, command)
        )

    def result_for(self, farm: Farm, unjudged: Result) -> Result:
        """`unjudged` says which scenario it is."""
        ledger = draw_up(self.history)
        return structs.replace(
            unjudged,
            findings=self.findings,
            duration_s=round(self.history.end, 3),
            timeline=farm.system.chart(self.history, ledger),
            measures=measure(self.history),
            ledger=ledger,
            figures=farm.figures,
            notes=farm.notes,
            question=farm.target.question,
            words=farm.target.words,
            is_stuck=self.is_stuck,
            answer=find_answer(self.history, farm.row) if farm.row else None,
            devices=account_for_devices(self.history),
        )


def run_scenario(
    farm: Farm,
    scenario: Callable[[], Awaitable[object]],
    checks: Sequence[Check] | None = None,  # None: its system's.
    guarantees: Sequence[str] = (),  # That it was written for.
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
        farm.system.run(conduct, farm.seed)
    for one in warned:
        if re.match(_NEVER_AWAITED, str(one.message)):  # The scenario did not do what it says.
            raise WrongUse(f"{Path(one.filename).name}:{one.lineno}: {one.message}")
        warnings.warn_explicit(one.message, one.category, one.filename, one.lineno)
    history = History(farm.target, farm.recorder.events)
    hazard = hazard_among(guarantees) if guarantees else _only_hazard(history)
    findings = [
        attribute(check(history), check.guarantee, hazard)
        for check in (farm.system.checks if checks is None else checks)
    ]
    findings += [_judge_by_added(check, history) for check in farm.extra_checks]
    if not is_healed:
        findings = list(map(_withdraw, findings))
    is_explained = any(finding.verdict == "violated" for finding in findings)
    for t, error in mishaps:
        if not (isinstance(error, Stuck) and is_explained):
            finding = _describe(t, error, guarantees[-1] if guarantees else "")
            if is_healed:
                findings.append(finding)
            else:  # It is the cause of the other doubts.
                findings.insert(0, _withdraw(finding))
    findings = _apply_controls(advise(findings, history), farm.must_violate)
    return JudgedHistory(history, findings, any(isinstance(one, Stuck) for _, one in mishaps))


def _judge_by_added(check: Check, history: History) -> Finding:
    """It names its own guarantee. A misspelt one would never be required, and so never fail."""
    finding = attribute(check(history), check.guarantee, hazard="")
    if finding.verdict != "not applicable":
        named = filter(None, (check.guarantee, *finding.guarantees))
        vet_guarantees(named, history.target.guarantees)
    return finding


def _only_hazard(history: History) -> str:
    """For a scenario that declares nothing. With several, any of them may be the cause."""
    hazards = {job.began.guarantee for job in history.jobs}.intersection(HAZARDS)
    return hazards.pop() if len(hazards) == 1 else ""


def _withdraw(finding: Finding) -> Finding:
    """Trouble of the harness's or the scenario's own has cut the history short."""
    # A job that was seen alive stays so. All else may rest on what never got to happen.
    if finding.verdict != "violated" or finding.id == job_is_dead.id:
        return finding
    return Finding(finding.check, "not applicable", "the scenario broke off", finding.evidence)


def _describe(t: float, error: Exception, guarantee: str) -> Finding:
    if isinstance(error, AssertionError):
        frame = traceback.extract_tb(error.__traceback__)[-1]
        text = str(error) or str(frame.line)
        evidence = [Evidence(t, f"{Path(frame.filename).name}:{frame.lineno}", text, guarantee)]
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
    if unknown := [name for name in must_violate if check_id(name) not in map(check_id, names)]:
        raise WrongUse(
            f"there is no check {unknown[0]!r}; add it with farm.add_check, or name one of: "
            + "; ".join(names)
        )
    wanted = {check_id(name): name for name in must_violate}
    caught = [one for one in findings if one.verdict == "violated" and one.id in wanted]
    missed = [name for own, name in wanted.items() if own not in (one.id for one in caught)]
    return [
        *(structs.replace(one, expected="control") if one in caught else one for one in findings),
        *(
            Finding("negative control", "inconclusive", f"'{name}' should have been violated")
            for name in missed
        ),
    ]
