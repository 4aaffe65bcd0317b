"""Reading a tracker's record into the account of a night."""

from pathlib import Path

from harness.errors import WrongUse
from harness.records.farm import FarmAccount
from harness.records.parts import RecordParts, is_record
from harness.results.night import Night

__all__ = ["is_record", "read_night"]


def read_night(path: Path) -> Night:
    parts, farm = RecordParts(path), FarmAccount()
    for entry in parts.entries():
        farm.take(entry)
    if farm.began_ms is None:
        raise WrongUse(f"the record {path} has no whole entry yet")
    return farm.conclude(path.name, parts.bad_lines)
