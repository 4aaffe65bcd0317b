"""Trying each device of a running farm over the wire: first without harm, then its watchdog."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import trio
from msgspec import structs

from harness.checks.check import Evidence, Finding, Verdict, check_id
from harness.checks.recovery import service_returns
from harness.checks.trials import work_continues
from harness.errors import WrongUse
from harness.farm.farm import Farm
from harness.guarantees import GOOD_WORK_UNHARMED, REASON_GIVEN
from harness.history.description import Description, Limits
from harness.kernels import Kernel
from harness.kernels.beats import fresh_prefix
from harness.kernels.library import FAULTY, good
from harness.results import Result
from harness.results.result import Catalogue
from harness.runner import SCENARIO_RAN, run_scenario
from harness.tvm.artifacts import Artifact
from harness.tvm.driver.examination import Examination, examine
from harness.tvm.driver.survey import Absence, Listing, Survey
from harness.tvm.live import LiveDevice, LiveTarget, describe_farm
from rpcstack.protocol.address import Address

_GOOD = "01. a kernel that is good"
_SERVES, _METASCHEDULE = "device serves", "MetaSchedule can measure"
_TO_SERVE = "Restart that device's server, and look at its log. Check a farm while it is idle."
_TO_HAVE_FUNCTIONS = (
    "Build that device's runtime with USE_RANDOM=ON. If the build makes a libtvm_runtime_extra.so, "
    "its server must load that too."
)
_TO_LINK = (
    "That device needs tar and a C++ compiler. A tvm_rpc that has a --work-dir may also need a "
    "folder ./rpc to unpack in. If your builder links on the host and uploads a .so, as is usual "
    "for Android, pass --prelinked."
)


@dataclass
class Preflight:
    """One run of `rpcharness check`."""

    tracker: Address
    key: str
    limits: Limits
    beat_folder: str | None  # None: do no harm, which needs no beats.
    command: str  # That runs it again.
    _serving: list[LiveDevice] = field(default_factory=list)
    _catalogue: Catalogue | None = None

    def examine_each(
        self, listing: Listing, compiler: tuple[str, ...], must_link: bool = True
    ) -> Iterator[Result]:
        beat_path = fresh_prefix(self.beat_folder) if self.beat_folder else os.devnull
        survey = Survey(self.tracker, self.key, partial(examine, compiler, must_link, beat_path))
        trio.run(survey.run, listing, self.limits.recover_s)
        artifacts = [one.artifact for one in survey.examined.values()]
        if artifacts and all(isinstance(one, WrongUse) for one in artifacts):
            raise WrongUse(artifacts[0])
        addresses = frozenset([*survey.examined, *survey.absent])
        scenarios = [_tried_with(kernel) for kernel in (good, *FAULTY)] * len(addresses)
        self._catalogue = Catalogue.of(self._description, scenarios)
        for address in sorted(addresses):
            found = survey.examined.get(address) or survey.absent[address]
            if artifact := _artifact_that_ran_well(found):
                reach = addresses - {address}, artifact, self.beat_folder or ""
                self._serving.append(LiveDevice(self.tracker, self.key, address, *reach))
            yield self._result(_GOOD, good, address, _judge(address, found))
        if unnamed := max(0, listing.total - len(addresses)):
            text = f"{unnamed} more device(s) cannot be told apart, as behind a proxy"
            yield self._result(_GOOD, good, "the others", [Finding(_SERVES, "inconclusive", text)])

    def hurt_each(self) -> Iterator[Result]:
        """From gentle to harsh. A device must serve again before the next is hurt."""
        stopped = None
        for number, kernel in enumerate(FAULTY, 2):
            for device in self._serving:
                name = f"{number:02}. a kernel that {kernel.name}"
                result = self._result(name, kernel, device.address, [])
                if stopped:
                    yield structs.replace(result, skipped=stopped, catalogue=None)
                    continue
                farm = Farm(LiveTarget(device, self.limits))
                attempt = partial(farm.attempt, kernel, key=self.key)
                judged = run_scenario(farm, attempt, guarantees=result.guarantees)
                yield (result := judged.result_for(farm, result))
                failed = {finding.id for finding in (*result.violations, *result.doubts)}
                if failed & {service_returns.id, work_continues.id, check_id(SCENARIO_RAN)}:
                    stopped = f"not run, so as to do no more harm after {device.address} failed"

    @property
    def _description(self) -> Description:
        return describe_farm(self.tracker, self.key, self.limits)

    def _result(self, name: str, kernel: Kernel, device: object, findings: list[Finding]) -> Result:
        target = self._description
        return Result(
            f"{name} [{device}]",
            target.name,
            False,
            f"{name}, on {device}",
            self.command,
            findings,
            device=str(device),
            question=target.question,
            words=target.words,
            guarantees=_tried_with(kernel),
            catalogue=self._catalogue,
        )


def _tried_with(kernel: Kernel) -> tuple[str, ...]:
    return kernel.guarantees or (GOOD_WORK_UNHARMED if kernel is good else REASON_GIVEN,)


def _artifact_that_ran_well(found: Examination | Absence) -> Artifact | None:
    match found:
        case Examination(Artifact() as artifact, wrong_answer=None):
            return artifact
    return None


def _judge(address: Address, found: Examination | Absence) -> list[Finding]:
    def finding(check: str, verdict: Verdict, text: str, advice: str = _TO_SERVE) -> Finding:
        evidence = [] if verdict == "held" else [Evidence(0, str(address), text)]
        return Finding(
            check, verdict, f"{address}: {text}", evidence, advice * (verdict == "violated")
        )

    if isinstance(found, Absence):
        return [
            finding(_SERVES, "inconclusive" if found.is_out_of_reach else "violated", found.text)
        ]
    if isinstance(found.artifact, WrongUse):
        return [finding(_SERVES, "inconclusive", str(found.artifact))]
    if found.wrong_answer is not None:
        return [finding(_SERVES, "violated", f"a good kernel answered {found.wrong_answer!r}")]
    findings = [finding(_SERVES, "held", "a good kernel gave the right answer")]
    if found.lacks:
        text = f"every trial would fail, for want of {' and '.join(found.lacks)}"
        findings.append(finding(_METASCHEDULE, "violated", text, _TO_HAVE_FUNCTIONS))
    elif found.link_error is not None:
        text = f"it cannot link a .tar, which MetaSchedule sends by default: {found.link_error}"
        findings.append(finding(_METASCHEDULE, "violated", text, _TO_LINK))
    elif found.lacks is not None:
        findings.append(finding(_METASCHEDULE, "held", "it has what MetaSchedule needs"))
    return findings
