"""The serving loop's counter tells the truth about the loop. It says nothing about the job."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import pairwise

from harness.checks.check import HELD, Case, Violation, check
from harness.history import History
from harness.tvm.description import COUNTER_RESETS
from harness.tvm.events import Granted


@check(
    "counter resets",
    guarantee=COUNTER_RESETS,
    needs="counter",
    advice="Start the counter at 0 in each new serving loop, and add one for each session.",
)
def counter_resets(history: History) -> Iterator[Case]:
    overdue = {job.session.session for job in history.jobs if job.is_overdue}
    for device, sessions in history.sessions.items():
        # The server may have counted a session that its client never saw open.
        opened = {session.match_key for session in sessions}
        grants = (grant for grant in history.of(Granted) if grant.device == device)
        unseen = [grant.t for grant in grants if grant.match_key not in opened]
        if sessions and (sessions[0].counter or 0) > bisect_right(unseen, sessions[0].t):
            yield Violation(sessions[0].t, device, f"the counter began at {sessions[0].counter}")
        for before, after in pairwise(sessions):
            if before.counter is None or after.counter is None:
                yield Violation(after.t, device, f"no counter in the match key {after.match_key}")
                continue
            doubt = bisect_right(unseen, after.t) - bisect_left(unseen, before.began_at)
            is_reset = after.counter <= doubt
            is_next = 1 <= after.counter - before.counter <= 1 + doubt
            if before.server_pid is None or after.server_pid is None:
                is_right, where = is_reset or is_next, "whether or not the server is new"
            elif before.server_pid != after.server_pid:
                is_right, where = is_reset, "in a new server process"
            else:
                # Only a policy without workers may start a new loop in the same process.
                may_loop = before.session in overdue and not history.devices[device].isolated
                is_right, where = is_next or (is_reset and may_loop), "in the same serving loop"
            text = f"the counter went from {before.counter} to {after.counter}, {where}"
            yield HELD if is_right else Violation(after.t, device, text)
