"""Telling a candidate that cannot be built from a machine that cannot build."""

import errno
import os
import signal
from typing import Any

from rpcstack.client.errors import DISK_OR_DESCRIPTORS
from rpcstack.tuner.retry import Trial

_SHORTAGES = (errno.ENOSPC, errno.EDQUOT, errno.ENOMEM, errno.EMFILE, errno.ENFILE, errno.EAGAIN)
_BROKEN_DISK = (errno.EROFS, errno.EIO)
# By their words, because a compiler's complaint reaches us only as text.
_SIGNS = (
    *DISK_OR_DESCRIPTORS,
    *(os.strerror(code).lower() for code in (errno.ENOMEM, errno.EAGAIN)),
    "memoryerror",
    "out of memory",
    "bad_alloc",
    "can't start new thread",
    "killed signal terminated program",  # GCC, when the out-of-memory killer takes a stage of it.
    repr(signal.SIGKILL).lower(),
)


def blames_the_host(text: str) -> bool:
    codes = (f"[errno {code}]" for code in _SHORTAGES + _BROKEN_DISK)
    return any(sign in text.lower() for sign in (*_SIGNS, *codes))


def failed_build(index: int, error: Exception) -> Trial[Any]:
    is_unconfirmed = blames_the_host(_all_about(error, depth=10))
    return Trial(index, "build-failed", error=_name(error), unconfirmed=is_unconfirmed)


def _name(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def _all_about(error: BaseException, depth: int) -> str:
    """Its text, what its subprocess printed, and the same for whatever led to it."""
    printed = (str(getattr(error, stream, "")) for stream in ("stdout", "stderr"))
    causes = [error.__cause__ or error.__context__, *getattr(error, "exceptions", ())]
    earlier = (_all_about(cause, depth - 1) for cause in causes if cause and depth)
    return "\n".join([_name(error), *printed, *earlier])
