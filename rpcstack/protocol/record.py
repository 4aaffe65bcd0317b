"""The lines of a tracker's record: a public, versioned format, which docs/night.md describes."""

import codecs
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from msgspec import Struct, structs

FORMAT = 1
PART_BYTES = 256 << 20
HEAD_BYTES = 4096
_OLDER_PARTS = 7
_BEGINNING = b'{"event":"header","ms":'

Change = Literal["joined", "left", "fell silent", "spoke again"]


class Entry(Struct, tag=str.lower, tag_field="event", omit_defaults=True, gc=False):
    """One line. None holds a match key."""

    ms: int  # Since 1970.


class Header(Entry):
    """Begins each part, and follows each gap in the writing."""

    format: int


class Tracker(Entry):
    """The tracker says that it is up every few seconds, so that a kill can be dated."""

    state: Literal["started", "up", "stopped"]


class Dropped(Entry):
    """The disk was full or slow, and this many entries before this one are missing."""

    count: int


class Presence(Entry):
    """A device has come or gone. It is known by a gateway's name for it, or else by its address."""

    device: str
    key: str
    change: Change
    is_repeat: bool = False


class Status(Entry):
    """What our server or a gateway says of a device. The counts run from its instance's start."""

    device: str
    instance: str
    boot: str = ""
    failures: dict[str, int] = {}
    restarts: int = 0
    reboots: int = 0
    last_failure: str = ""
    out: str = ""  # Why it cannot serve.
    is_repeat: bool = False


class Offer(Entry):
    """A device is free. An offer that is granted at once shows only as its grant."""

    device: str


class Request(Entry):
    """A client has to wait. A request that is granted at once shows only as its grant."""

    key: str
    client: str
    pending: int  # Under that key, after this entry.


class Grant(Entry):
    """A client has been given a device."""

    device: str
    key: str
    client: str
    waited_ms: int = 0
    pending: int = 0


class Abandoned(Entry):
    """A client has left the queue without a device."""

    key: str
    client: str
    waited_ms: int
    pending: int = 0


AnyEntry = Header | Tracker | Dropped | Presence | Status | Offer | Request | Grant | Abandoned

_STATE_CHANGES = {Presence, Status, Tracker}


class LatestStates:
    """What a reader who begins in the middle must be told of the devices that are there."""

    def __init__(self) -> None:
        self._presences: dict[str, Presence] = {}
        self._statuses: dict[str, Status] = {}

    def note(self, entries: Iterable[Entry]) -> None:
        for entry in [one for one in entries if type(one) in _STATE_CHANGES]:
            if type(entry) is Presence and entry.change == "left":
                self._presences.pop(entry.device, None)
                self._statuses.pop(entry.device, None)
            elif type(entry) is Presence:
                self._presences[entry.device] = entry
            elif type(entry) is Status:
                self._statuses[entry.device] = entry
            elif type(entry) is Tracker and entry.state == "started":
                self._presences, self._statuses = {}, {}

    def repeat(self, ms: int) -> list[Presence | Status]:
        latest: list[Presence | Status] = [*self._presences.values(), *self._statuses.values()]
        return [structs.replace(entry, ms=ms, is_repeat=True) for entry in latest]


def parts_of(path: Path) -> list[Path]:
    """Newest first."""
    return [path, *(Path(f"{path}.{number}") for number in range(1, _OLDER_PARTS + 1))]


def find_problem(head: bytes) -> str | None:
    """Why a file that begins so is no record of this format. Its first line may be torn."""
    first_line, *later_lines = head.removeprefix(codecs.BOM_UTF8).split(b"\n")
    is_mended = not later_lines or any(line.startswith(_BEGINNING) for line in later_lines)
    if not (first_line.startswith(_BEGINNING) or (_BEGINNING.startswith(first_line) and is_mended)):
        return "it is not a tracker's record"
    if (found := re.search(rb'"format":(\d+)}', first_line)) and int(found[1]) != FORMAT:
        return f"it has format {int(found[1])}, and this release knows format {FORMAT}"
    return None
