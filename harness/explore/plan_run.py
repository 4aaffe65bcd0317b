"""Carrying a plan out on a farm."""

from collections import Counter

import trio
from msgspec import structs

from harness.checks.check import Check
from harness.checks.faults import faults_fired, kernel_fired
from harness.explore.plan import SESSION_S, Moment, Plan, PlannedFault
from harness.farm.farm import Farm
from harness.farm.injection import Injection
from harness.farm.target import Target
from harness.faults import Fault
from harness.history import History
from harness.history.events import JobBegan
from harness.results import Result
from harness.runner import run_scenario
from harness.targets.fleet import Device
from rpcstack.tasks import background


def checks_for_random_faults(target: Target) -> list[Check]:
    """A random fault may find nothing to hit. Hits are counted instead."""
    return [check for check in target.checks if check is not faults_fired]


async def inject_scaled(farm: Farm, fault: Fault, device: Device, for_s: float) -> Injection:
    """Inject a fault whose times are in the simulation's seconds."""
    scale = farm.limits.session_s / SESSION_S
    subject = device if fault.takes_device else None
    return await farm.inject(fault.scaled(scale), subject, for_s=for_s * scale)


class PlanRun:
    """Starts a plan's fleet, tunes its workload, and injects each fault at its moment."""

    def __init__(self, farm: Farm, plan: Plan[Fault]) -> None:
        self._farm = farm
        self._plan = plan
        self._injected: list[tuple[PlannedFault[Fault], Injection]] = []

    async def run(self) -> None:
        farm, plan = self._farm, self._plan
        farm.needs(*(need for planned in plan.strikes for need in planned.fault.all_needs))
        devices = [await farm.add_device(on_timeout=plan.policy, profile=one) for one in plan.fleet]
        async with background() as nursery:
            for planned in plan.strikes:
                nursery.start_soon(self._inject, planned, devices[planned.device])
            keys = dict.fromkeys(device.key for device in devices)
            for tuning in [await farm.start_tuning(plan.workload, key=key) for key in keys]:
                await tuning.wait()

    def hits(self, history: History) -> Counter[str]:
        """The faults, moments and faulty kernels that demonstrably happened."""
        hits: Counter[str] = Counter()
        for planned, injection in self._injected:
            if injection.evidence:
                hits.update((type(planned.fault).__name__, planned.moment))
        jobs = (job for job in history.jobs if job.began.ailment != "sick")
        hits.update(job.began.kernel for job in jobs if kernel_fired(job))
        return hits

    async def _inject(self, planned: PlannedFault[Fault], device: Device) -> None:
        await trio.sleep(planned.after_s * self._farm.limits.session_s / SESSION_S)
        await self._wait_for(planned.moment, device)
        with trio.CancelScope(shield=True):  # A fault that is half injected could not be healed.
            injection = await inject_scaled(self._farm, planned.fault, device, planned.for_s)
        self._injected.append((planned, injection))

    async def _wait_for(self, moment: Moment, device: Device) -> None:
        farm, recorder = self._farm, self._farm.recorder

        def is_here(job: JobBegan) -> bool:
            return bool(device.sessions) and job.session == device.sessions[-1].session

        match moment:
            case "while a kernel runs":
                while (
                    not (job := device.running_job) or not (await device.machine.sight(job)).alive
                ):
                    await trio.sleep(farm.limits.slack_s)
            case "at the deadline":
                await recorder.next(JobBegan, lambda job: is_here(job) and job.fate == "hangs")
                session = device.sessions[-1]
                # The server's own deadline is somewhere in this span.
                began = farm.random.uniform(session.began_at, session.t)
                await trio.sleep_until(recorder.origin + began + (session.limit_s or 0))
            case _ if moment != "at once":  # On a system that has no such moment, it never comes.
                wait = farm.system.moments.get(moment)
                await (wait(recorder, device, farm.random) if wait else trio.sleep_forever())


def run_plan(plan: Plan[Fault], target: Target, command: str = "") -> tuple[Result, Counter[str]]:
    farm = Farm(target, plan.seed)
    plan_run = PlanRun(farm, plan)
    judged = run_scenario(farm, plan_run.run, checks_for_random_faults(target))
    farm.notes += plan.story(farm.target)
    result = judged.result(farm, "replay", "A drawn plan", command)
    return structs.replace(result, required=farm.target.required), plan_run.hits(judged.history)
