"""One error type for each way a trial can go wrong."""

from typing import Literal

Failure = Literal["timeout", "exit", "crash", "error", "lost"]
# By their words, in glibc, musl and Android's libc, because a device's errors reach us as text.
DISK_OR_DESCRIPTORS = (
    "no space left on device",
    "quota exceeded",
    "read-only file system",
    "input/output error",
    "i/o error",
    "no usable temporary directory",
    "too many open files",
    "no file descriptors available",
)


class RpcError(Exception):
    """Any failure to get a result from a tracker or a device."""

    failure: Failure = "lost"
    # Whether this counts against the candidate, and not against the device or the network.
    implicates_candidate = False


class TrackerLost(RpcError):
    """The tracker is unreachable or silent, or refused us."""


class NoDevice(RpcError):
    """No device was granted in time."""


class DeviceUnreachable(RpcError):
    """No session could be opened at the granted address."""


class KeyRefused(DeviceUnreachable):
    """The server does not know the match key: the grant is stale or was used."""

    def __init__(self, message: str, *, told: bool = True) -> None:
        super().__init__(message)
        self.told = told  # Or else it only hung up.


class OldServer(DeviceUnreachable):
    """The server is TVM 0.20 or older, to which today's TVM cannot speak."""


class DeviceLost(RpcError):
    """The session ended with no word of its job: by a close, in silence, or behind a gateway."""

    def __init__(self, message: str, *, silent: bool = False) -> None:
        super().__init__(message)
        self.silent = silent


class SessionTimeout(RpcError):
    """The session outlived its limit: the server told us, or closed once our own clock said so."""

    failure = "timeout"

    def __init__(self, message: str, *, starved: bool, told: bool) -> None:
        super().__init__(message)
        self.implicates_candidate = not starved
        self.told = told


class WorkerExited(RpcError):
    """The process that ran the job exited, with this code."""

    failure = "exit"
    implicates_candidate = True

    def __init__(self, message: str, code: int) -> None:
        super().__init__(message)
        self.code = code


class WorkerCrashed(RpcError):
    """The process that ran the job was ended by this signal."""

    failure = "crash"
    implicates_candidate = True

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message)
        self.signal = signal


class RemoteError(RpcError):
    """A function raised an error on the device. The session is still usable."""

    failure = "error"
    implicates_candidate = True

    def __init__(self, *details: object) -> None:
        super().__init__(*details)
        if any(sign in str(self).lower() for sign in DISK_OR_DESCRIPTORS):
            self.implicates_candidate = False


class UploadFailed(RemoteError):
    """The device could not store a file, as when its disk is full."""

    implicates_candidate = False


def describe_short_upload(name: str, size: int) -> str:
    """It has one of DISK_OR_DESCRIPTORS in it, so that it counts against the device."""
    return f"{name} was stored short of its {size} bytes; probably no space left on device"
