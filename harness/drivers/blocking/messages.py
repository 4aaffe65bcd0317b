"""What the engine and a caller say on their socket: a greeting, one request and one reply."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec import Struct

from harness.drivers.call import KernelCall
from harness.drivers.errors import Failure

READY = b"\n"  # So that no job, and no limit, begins while the caller is frozen.


class Request(Struct, frozen=True):
    """A job for the caller's driver."""

    call: KernelCall
    limit_s: float


class Reply(Struct, frozen=True):
    """What the driver returned or raised."""

    text: str = ""
    failure: Failure | None = None
    mistake: str | None = None  # Something that a driver may not do.


@contextmanager
def short_name(socket: Path) -> Iterator[str]:
    """A socket's name may have 107 bytes, and TMPDIR alone may have more."""
    folder = os.open(socket.parent, os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/{socket.name}"
    finally:
        os.close(folder)
