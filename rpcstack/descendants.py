"""Keeping hold of every process that we start, however it tries to slip away.

It stands outside `host` so that a small process can use it without importing trio.
"""

import ctypes
import os
import sys
import time
from collections import defaultdict
from contextlib import suppress

import psutil

_PR_SET_CHILD_SUBREAPER = 36
_ROUNDS_BEFORE_COMPLAINING = 70  # About five seconds.


def adopt_orphans() -> None:
    """Become the parent of daemonized descendants, which a process group would miss."""
    if ctypes.CDLL(None, use_errno=True).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "cannot become a subreaper")


def list_descendants(pid: int, recursive: bool = True) -> list[psutil.Process]:
    """Parents first. psutil's own fails where /proc hides other users' processes."""
    children = defaultdict(list)
    for other in psutil.pids():
        with suppress(OSError, IndexError), open(f"/proc/{other}/stat", "rb") as stat:
            children[int(stat.read().rpartition(b")")[2].split()[1])].append(other)
    found, parents = [], [pid]
    for parent in parents:  # It grows meanwhile.
        for child in children.pop(parent, ()):
            with suppress(psutil.Error):
                # Asked again, since its number may have gone to a stranger.
                if (process := psutil.Process(child)).ppid() in parents:
                    found.append(process)
            parents += [child] * recursive
    return found


def kill_descendants() -> None:
    """Return once no descendant exists. For a subreaper, that is when it has no child."""
    rounds = 0
    with suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
            survivors = list_descendants(os.getpid())
            for process in survivors:
                with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
                    process.kill()
            rounds += 1
            if rounds == _ROUNDS_BEFORE_COMPLAINING:  # It may be stuck in a driver.
                with suppress(OSError):
                    pids = [process.pid for process in survivors]
                    print(f"SIGKILL has not ended {pids} yet", file=sys.stderr, flush=True)
            # Not a blocking wait: one of them may have forked after we looked.
            time.sleep(min(0.002 * rounds, 1))
