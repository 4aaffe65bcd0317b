"""Reading a tracker's record into the account of a night."""

from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from harness.errors import WrongUse
from harness.tvm.night.account import Night
from harness.tvm.night.farm import FarmAccount, is_start
from harness.tvm.night.parts import RecordParts, is_record
from rpcstack.protocol.record import AnyEntry, LatestStates

__all__ = ["is_record", "read_night"]


def read_night(path: Path, since: datetime | None = None) -> Night:
    parts, farm = RecordParts(path), FarmAccount(wants_the_start=not since)
    for entry in _from(since, parts.entries()) if since else parts.entries():
        farm.take(entry)
    if farm.began_ms is None:
        raise WrongUse(
            f"the record {path} has no whole entry {f'since {since}' if since else 'yet'}"
        )
    return farm.conclude(path.name, parts.bad_lines)


def _from(since: datetime, entries: Iterator[AnyEntry]) -> Iterator[AnyEntry]:
    latest, since_ms = LatestStates(), 1000 * since.timestamp()
    for entry in entries:
        if entry.ms >= since_ms:
            if not is_start(entry):
                yield from latest.repeat(entry.ms)
            yield entry
            yield from entries
        else:
            latest.note([entry])
