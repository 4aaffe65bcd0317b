"""A plain answer for one fault on one system: a cell of the report's table."""

from typing import Literal

from msgspec import Struct, structs

from harness.guarantees import CHILDREN_STOP
from harness.history import History, Job, TableRow
from harness.history.events import ReturnAwaited

JobFate = Literal[
    "lives on",
    "child lives on",
    "daemon lives on",
    "cannot be seen",
    "never runs",
    "dies",
    "ends",  # With its error.
    "finishes",
    "all finish",  # The good jobs of a batch, once each.
    "some finish",
]
Told = Literal["ok", "error", "timeout", "exit", "crash", "no reason", "nothing"]


class Answer(Struct, frozen=True):
    """What became of the job, what its caller was told, and whether service went on."""

    fault: str
    job: JobFate
    late_s: float | None  # From its limit until it was seen dead, if the limit ended it.
    told: Told | None  # None: nobody was waiting.
    serves_on: bool
    by_chance: tuple[str, ...] = ()  # The system may as well have told any of these codes.
    count: int = 0  # Of its runs if there were several, or for "some finish", of those that did.
    status: int | None = None
    code: str = ""  # The system's own name for what was told.
    policy: str = ""  # Unless it is the target's first.


def find_answer(history: History, row: TableRow) -> Answer | None:
    """Only a scenario that came to its healing has one."""
    if not history.of(ReturnAwaited):
        return None
    serves_on = all(wait.returned for wait in history.of(ReturnAwaited))
    policies = {added.policy for added in history.devices.values()} - {history.target.policies[0]}
    answer = Answer(
        row.fault, "never runs", None, None, serves_on, policy=min(policies, default="")
    )
    if row.job is None:
        return _of_batch(answer, history) if history.trials else answer
    job = next(job for job in history.jobs if job.began.job == row.job)
    is_seen_late = any(seen.alive and seen.t > job.deadline for seen in job.sightings)
    has_overrun = row.is_frozen or job.began.fate == "hangs" or is_seen_late
    is_timed = has_overrun and "local" in history.target.capabilities
    fate, runs = _fate(job), job.last_seen.runs
    return structs.replace(
        answer,
        job=fate,
        late_s=seen_dead_after_s(job) if is_timed else None,
        told=_told(job),
        by_chance=() if row.is_frozen else _codes_by_chance(history, job),
        count=runs if runs > 1 and fate in ("dies", "ends", "finishes") else 0,
        status=job.ended.status,
        code=job.ended.code,
    )


def _codes_by_chance(history: History, job: Job) -> tuple[str, ...]:
    race = history.target.race
    if not race or job.ended.code not in race.codes or (job.session.limit_s or 0) >= race.under_s:
        return ()
    has_ended = job.began.fate in ("exits", "crashes") or history.is_disturbed(job)
    return race.codes if has_ended else ()


def seen_dead_after_s(job: Job) -> float | None:
    """Counted from its limit. It may have been watched for longer, in case it ran again."""
    last = job.last_seen
    if last.alive or last.is_hidden or not last.beats or not job.session.limit_s:
        return None
    first = next(seen for seen in job.sightings if seen.beats == last.beats and not seen.alive)
    return round(first.t - job.session.began_at - job.ended.queued_s[1] - job.session.limit_s, 3)


def _fate(job: Job) -> JobFate:
    last = job.last_seen
    if len(last.alive) > last.daemons:
        return "lives on"
    if last.daemons:
        return "child lives on" if job.began.guarantee == CHILDREN_STOP else "daemon lives on"
    if last.is_hidden:
        return "cannot be seen"
    if not last.beats and job.ended.outcome != "ok":
        return "never runs"
    has_finished = last.finishes or job.ended.outcome == "ok"
    return "dies" if not has_finished else "ends" if job.began.fate == "raises" else "finishes"


def _of_batch(answer: Answer, history: History) -> Answer:
    run = history.trials[0][0].run  # Later ones are the harness's own.
    trials = [(one, recorded) for one, recorded in history.trials if one.run == run]
    good = [one for one, _ in trials if one.fate == "returns"]
    finishes = [
        sum(
            job.last_seen.finishes or job.ended.outcome == "ok"
            for job in history.tries[run, one.index]
        )
        for one in good
    ]
    # One that stalls never submits the rest.
    if finishes.count(1) == len(good) and all(recorded for _, recorded in trials):
        return structs.replace(answer, job="all finish")
    return structs.replace(answer, job="some finish", count=finishes.count(1))


def _told(job: Job) -> Told | None:
    ended = job.ended
    if ended.outcome == "abandoned":
        return None
    if ended.silent:
        return "nothing"
    if ended.outcome == "lost" or (ended.outcome == "timeout" and not ended.told):
        return "no reason"
    return ended.outcome
