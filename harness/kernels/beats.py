"""The one proof of life: a job's beat file, and the process table."""

import secrets
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Literal, NamedTuple

_STATE, _START_TIME = 0, 19  # Fields of /proc/PID/stat, counted from after the name.


class Birth(NamedTuple):
    """One thread of a job, as it first described itself. A bare pid would mean nothing."""

    boot: str
    namespace: str
    pid: int  # These two are that namespace's.
    thread: int
    stat: str
    is_daemon: bool = False

    def is_alive_in(self, stat: str) -> bool:
        """Its start time tells it from a later thread with the same number."""
        now, born = stat_fields(stat), stat_fields(self.stat)
        return bool(now) and now[_STATE] not in "ZX" and now[_START_TIME] == born[_START_TIME]


# Its pid, as the one who looked knows it, if it is alive.
Presence = int | Literal["dead", "hidden"]


class Sighting(NamedTuple):
    """What one look shows of a job."""

    beats: int = 0  # None at all: the job never ran.
    alive: tuple[int, ...] = ()  # Pids.
    returned: bool = False  # Its first process ran to the end of the program.
    is_hidden: bool = False  # Some of it is in no process table that can be read.
    daemons: int = 0  # And children, among those alive.
    runs: int = 0  # A system may run a job again.
    finishes: int = 0  # Runs that came to the end of the program.


async def sight(beat_file: str, find: Callable[[Birth], Awaitable[Presence]]) -> Sighting:
    # A line without its newline is still being written.
    lines = beat_file.split("\n")[:-1]
    births: dict[tuple[str, str], Birth] = {}
    endings: dict[tuple[str, str], str] = {}
    states: Counter[str] = Counter()
    for line in lines:
        _job, pid, thread, _count, rest = line.split(" ", 4)
        state, _, details = rest.partition(" ")
        states[state] += 1
        if state in ("born", "forked"):
            place, _, stat = details.partition(" ")
            boot, _, namespace = place.partition("/")
            is_daemon = state == "forked"
            births[pid, thread] = Birth(boot, namespace, int(pid), int(thread), stat, is_daemon)
            endings.pop((pid, thread), None)
        elif state in ("done", "interrupted"):
            endings[pid, thread] = state
    # A stopped job does not beat, so ask about the thread itself.
    found = {
        birth: await find(birth) if birth.stat else "hidden"
        for identity, birth in births.items()
        if identity not in endings
    }
    alive = {birth: pid for birth, pid in found.items() if isinstance(pid, int)}
    return Sighting(
        beats=len(lines),
        alive=tuple(alive.values()),
        returned=bool(births) and endings.get(next(iter(births))) == "done",
        is_hidden="hidden" in found.values(),
        daemons=sum(birth.is_daemon for birth in alive),
        runs=states["born"],
        finishes=states["done"],
    )


def fresh_prefix(folder: object) -> str:
    """For the beat files of one scenario. The job's number completes the path."""
    return f"{folder}/rpcharness-{secrets.token_hex(8)}-"


def stat_fields(stat: str) -> list[str]:
    return stat.rpartition(")")[2].split()
