"""A grant is given once, and a device has one session."""

import math
from collections.abc import Iterator

from harness.checks.check import HELD, Case, Harm, Violation, check
from harness.history import History
from harness.tvm.description import QUEUE_TRUE
from harness.tvm.events import Granted


@check(
    "one at a time",
    guarantee=QUEUE_TRUE,
    harm=Harm(11, "Two clients share a device"),
    advice="Grant each offer once, and offer a device again only when its session is over.",
)
def one_at_a_time(history: History) -> Iterator[Case]:
    given = set()
    for grant in history.of(Granted):
        is_repeat = (grant.device, grant.match_key) in given
        given.add((grant.device, grant.match_key))
        yield (
            Violation(grant.t, grant.device, "one match key was granted twice")
            if is_repeat
            else HELD
        )
    for job in history.jobs:
        # A session that was not cut short owns its device until it is answered or its time is up.
        owned_until = min(job.ended.t, job.session.began_at + (job.session.limit_s or math.inf))
        is_whole = job.ended.outcome in ("ok", "error", "timeout") and not history.is_disturbed(job)
        if is_whole and job.next_session_at < owned_until:
            text = f"another session opened while {job} was running"
            yield Violation(job.next_session_at, job.device, text)
