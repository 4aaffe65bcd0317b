"""The one proof of life: a job's beat file, and the process table."""

import secrets
from collections.abc import Awaitable, Callable
from typing import NamedTuple

# The text of a file on the device, or nothing if it is not there.
Peek = Callable[[str], Awaitable[str]]

_STATE, _START_TIME = 0, 19  # Fields of /proc/PID/stat, counted from after the name.


class Sighting(NamedTuple):
    """What one look shows of a job."""

    beats: int = 0  # None at all: the job never ran.
    alive: tuple[int, ...] = ()  # Pids.
    returned: bool = False  # Its first process ran to the end of the program.


async def sight(peek: Peek, beat_path: str) -> Sighting:
    # A line without its newline is still being written.
    lines = (await peek(beat_path)).split("\n")[:-1]
    births: dict[tuple[str, str], list[str]] = {}
    endings = {}
    for line in lines:
        _job, pid, thread, _count, state = line.split(" ", 4)
        if state.startswith("born"):
            births[pid, thread] = stat_fields(state)
        elif state in ("done", "interrupted"):
            endings[pid, thread] = state
    alive = []
    # A stopped job does not beat, so ask about the thread itself. Its start time tells it from a
    # later one with the same number.
    for (pid, thread), born in births.items():
        if (pid, thread) not in endings:
            now = stat_fields(await peek(f"/proc/{pid}/task/{thread}/stat"))
            if now and now[_STATE] not in "ZX" and now[_START_TIME] == born[_START_TIME]:
                alive.append(int(pid))
    returned = bool(births) and endings.get(next(iter(births))) == "done"
    return Sighting(len(lines), tuple(alive), returned)


def fresh_prefix(folder: object) -> str:
    """For the beat files of one scenario. The job's number completes the path."""
    return f"{folder}/rpcharness-{secrets.token_hex(8)}-"


def stat_fields(stat: str) -> list[str]:
    return stat.rpartition(")")[2].split()
