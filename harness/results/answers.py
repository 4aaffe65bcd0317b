"""A plain answer for one fault on one system: a cell of the report's table."""

from msgspec import Struct

from harness.history import History, Job, TableRow
from harness.history.events import ReturnAwaited


class Answer(Struct, frozen=True):
    """What became of the job, what its caller was told, and whether service went on."""

    fault: str
    job: str
    late_s: float | None  # From its limit until it was seen dead, if the limit ended it.
    told: str
    serves_on: bool
    by_chance: tuple[str, ...] = ()  # The system may as well have told any of these.


def find_answer(history: History, row: TableRow) -> Answer | None:
    """Only a target's default policy has one, and only a scenario that came to its healing."""
    if not history.of(ReturnAwaited):
        return None
    if any(added.policy != history.target.policies[0] for added in history.devices.values()):
        return None
    serves_on = all(wait.returned for wait in history.of(ReturnAwaited))
    if row.job is None:
        fate = _fate_of_batch(history) if history.trials else "never runs"
        return Answer(row.fault, fate, None, "", serves_on)
    job = next(job for job in history.jobs if job.began.job == row.job)
    is_seen_late = any(seen.alive and seen.t > job.deadline for seen in job.sightings)
    has_overrun = row.is_frozen or job.began.fate == "hangs" or is_seen_late
    is_timed = has_overrun and "local" in history.target.capabilities
    late_s = seen_dead_after_s(job) if is_timed else None
    by_chance = () if row.is_frozen else _codes_by_chance(history, job)
    return Answer(row.fault, _fate(job), late_s, told_of(job), serves_on, by_chance)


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
    return round(first.t - job.session.began_at - job.session.limit_s, 3)


def _fate(job: Job) -> str:
    last = job.last_seen
    if len(last.alive) > last.daemons:
        return "lives on"
    if last.daemons:
        return "its daemon lives on"
    if last.is_hidden:
        return "cannot be seen"
    if not last.beats and job.ended.outcome != "ok":
        return "never runs"
    has_finished = last.finishes or job.ended.outcome == "ok"
    fate = "dies" if not has_finished else "ends" if job.began.fate == "raises" else "finishes"
    return f"{fate} after {last.runs} runs" if last.runs > 1 else fate


def _fate_of_batch(history: History) -> str:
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
        return "each good job finishes once"
    return f"only {finishes.count(1)} good jobs finish once"


def told_of(job: Job) -> str:
    ended = job.ended
    if ended.outcome == "abandoned":
        return ""
    if ended.silent:
        return "nothing"
    reason = {
        "ok": "its result",
        "error": "the error",
        "timeout": "timeout" if ended.told else "no reason",
        "exit": f"exit code {ended.status}",
        "crash": f"signal {ended.status}",
        "lost": "no reason",
    }[ended.outcome]
    return f"{reason} ({ended.code})" if ended.code else reason
