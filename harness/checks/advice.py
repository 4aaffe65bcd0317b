"""Giving a violation the advice that suits its system."""

from msgspec import structs

from harness.checks.check import Finding, check_id
from harness.history import History
from harness.history.remarks import Situation


def advise(findings: list[Finding], history: History) -> list[Finding]:
    """No verdict changes: a documented violation is still one."""
    if not history.target.remarks:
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
    jobs, grace_s = history.jobs, history.limits.grace_s
    happened: dict[Situation, bool] = {
        "overrun": any(
            seen.runs == 1 and len(seen.alive) > seen.daemons and seen.t > job.deadline + grace_s
            for job in jobs
            for seen in job.sightings
        ),
        "daemon": any(job.last_seen.daemons for job in jobs),
        "hang": any(job.began.fate == "hangs" for job in jobs),
        "crash": any(job.began.fate in ("exits", "crashes") for job in jobs),
        "careless": any(job.began.is_careless for job in jobs),
        "silence": any(job.ended.silent for job in jobs),
        "fault": bool(history.faults),
    }
    return {situation for situation, has_happened in happened.items() if has_happened}
