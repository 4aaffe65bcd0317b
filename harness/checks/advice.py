"""Giving a violation the advice that suits its system and its cause."""

from itertools import pairwise

from msgspec import structs

from harness import guarantees as g
from harness.checks.check import Finding, check_id
from harness.history import History, Job
from harness.history.events import CapacityCounted
from harness.history.remarks import Situation, read_remarks
from harness.kernels.library import babbles, megabyte

GENERAL_REMARKS = read_remarks(__file__)


def advise(findings: list[Finding], history: History) -> list[Finding]:
    """No verdict changes: a documented violation is still one."""
    if not (history.target.remarks and any(one.verdict == "violated" for one in findings)):
        return findings
    situations = _situations(history)
    remarks = [one for one in history.target.remarks if not one.when or situations & {*one.when}]

    def with_remark(finding: Finding) -> Finding:
        for one in remarks:
            if finding.verdict == "violated" and finding.id in map(check_id, one.checks):
                return structs.replace(
                    finding, advice=one.advice, documented=one.documented, link=one.link
                )
        return finding

    return list(map(with_remark, findings))


def _situations(history: History) -> set[Situation]:
    faults = [fault.began for fault in history.faults]
    happened: dict[Situation, bool] = {
        "fault": bool(faults),
        "network": any(one.is_unreachable for one in faults),
        "trickle": any(one.name.startswith("drip") for one in faults),
        "lost capacity": any(one.found < one.wanted for one in history.of(CapacityCounted)),
    }
    found = {situation for situation, has_happened in happened.items() if has_happened}
    for job in history.jobs:
        found |= _of_one_job(history, job)
    for one, other in pairwise(history.jobs):
        if other.began.t < one.ended.t:
            harmed = [job for job in (one, other) if _is_harmed(job) and not job.began.is_crowded]
            found.update(["neighbour"] if harmed else [])
        elif one.began.fate != "returns" and _is_harmed(other):
            found.add("next call")
    return found


def _of_one_job(history: History, job: Job) -> set[Situation]:
    began, ended, last = job.began, job.ended, job.last_seen
    due = job.deadline + history.limits.grace_s
    happened: dict[Situation, object] = {
        "overrun": any(
            seen.runs == 1 and len(seen.alive) > seen.daemons and seen.t > due
            for seen in job.sightings
        ),
        "daemon": last.daemons and began.guarantee != g.CHILDREN_STOP,
        "child": last.daemons and began.guarantee == g.CHILDREN_STOP,
        "hang": began.fate == "hangs",
        "stubborn": began.guarantee == g.STUBBORN_WORK_STOPS,
        "crash": began.fate in ("exits", "crashes"),
        "careless": began.is_careless,
        "silence": ended.silent,
        "trickle": began.kernel == babbles.name and ended.silent,
        "fraction": (job.session.limit_s or 1) < 1 and ended.silent,
        "large reply": began.kernel == megabyte.name,
        "left": history.was_left_early(job),
        "queue": began.is_crowded and job.is_overdue | history.is_turned_away(job),
        "late start": history.is_turned_away(job) and last.beats and not ended.silent,
        "second run": last.runs > 1,
        "wrong answer": ended.outcome == "ok" and ended.answer != began.answer,
    }
    return {situation for situation, has_happened in happened.items() if has_happened}


def _is_harmed(job: Job) -> bool:
    return job.began.fate == "returns" and job.ended.outcome != "ok"
