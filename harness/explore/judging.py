"""Running plans, several at once, with the verdicts in the plans' order."""

import multiprocessing
import os
import signal
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

from harness.explore.plan import Plan
from harness.explore.plan_run import run_plan
from harness.farm.target import Target
from harness.faults import Fault
from harness.results import Result

# Some plans take many times as long as others, and the other jobs must not wait for them.
_AHEAD_FOR_EACH_JOB = 16


class Verdict(NamedTuple):
    """What a search needs to know of one plan's run."""

    failure: Result | None
    hits: Counter[str]


def judge(target: Target, plan: Plan[Fault]) -> Verdict:
    result, hits = run_plan(plan, target)
    return Verdict(None if result.is_as_expected else result, hits)


@contextmanager
def judging(
    target: Target, jobs: int, note: Callable[[Plan[Fault], Verdict], None]
) -> Iterator[Callable[[Plan[Fault]], None]]:
    """Call what it gives with each plan. `note` has heard of them all when the block ends."""
    if jobs == 1:
        yield lambda plan: note(plan, judge(target, plan))
        return
    running: deque[tuple[Plan[Fault], Future[Verdict]]] = deque()

    def wait_until_at_most(count: int) -> None:
        while len(running) > count:
            plan, verdict = running.popleft()
            note(plan, verdict.result())

    def submit(plan: Plan[Fault]) -> None:
        if interrupted.is_set():
            raise KeyboardInterrupt
        running.append((plan, pool.submit(judge, target, plan)))
        wait_until_at_most(_AHEAD_FOR_EACH_JOB * jobs)

    pool = ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), _follow_parent)
    # Raised at once, it could land in a callback of the garbage collector, which would drop it.
    interrupted = threading.Event()
    handler = signal.signal(signal.SIGINT, lambda *_: interrupted.set())
    try:
        yield submit
        wait_until_at_most(0)
    finally:
        signal.signal(signal.SIGINT, handler)
        pool.shutdown(cancel_futures=True)
    if interrupted.is_set():
        raise KeyboardInterrupt


def _follow_parent() -> None:
    """Leave Ctrl-C to the parent, and end with it: a pool's workers would wait for ever."""
    parent = multiprocessing.parent_process()
    assert parent

    def end_with_it() -> None:
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, lambda *_: None)  # What it starts would go on ignoring it.
    threading.Thread(target=end_with_it, daemon=True).start()
