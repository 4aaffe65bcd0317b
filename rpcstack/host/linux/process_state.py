"""What a job on a thread can change for the whole server, and putting it back afterwards."""

import ctypes
import gc
import itertools
import logging
import os
import resource
import signal
import socket
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

OOM_SCORE = Path("/proc/self/oom_score_adj")

_libc = ctypes.CDLL(None)
_SIGACTION_BYTES = 256  # More than any C library's.
_LIMITS = sorted(name for name in dir(resource) if name.startswith("RLIMIT_"))
_SIGNALS = sorted(signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP})


class _Setting(NamedTuple):
    """One setting of a process, and how to read and restore it."""

    name: str
    get: Callable[[], Any]
    put: Callable[[Any], object]


def _umask() -> int:
    os.umask(mask := os.umask(0o077))
    return mask


def _environment() -> dict[bytes, bytes]:
    """The C library's, which os.environ only mirrors."""
    table = ctypes.POINTER(ctypes.c_char_p).in_dll(_libc, "environ")
    entries = itertools.takewhile(bool, (table[n] for n in itertools.count())) if table else ()
    return dict(entry.partition(b"=")[::2] for entry in entries)


def _put_environment(variables: dict[bytes, bytes]) -> None:
    os.environ.clear()
    _libc.clearenv()
    os.environb.update(variables)


def _attribute(owner: Any, name: str) -> _Setting:
    get, put = partial(getattr, owner, name), partial(setattr, owner, name)
    return _Setting(f"{owner.__name__}.{name}", get, put)


def _settings() -> list[_Setting]:
    pid = os.getpid()  # As a thread, the one from which every job's thread inherits.
    return [
        _Setting("the user", os.getresuid, lambda ids: os.setresuid(*ids)),
        _Setting("the group", os.getresgid, lambda ids: os.setresgid(*ids)),
        _Setting("the root folder", lambda: os.stat("/")[1:3], lambda _: None),
        _Setting("the umask", _umask, os.umask),
        _Setting("the environment", _environment, _put_environment),
        _Setting(
            "the CPUs", partial(os.sched_getaffinity, pid), partial(os.sched_setaffinity, pid)
        ),
        _Setting(
            "the priority",
            partial(os.getpriority, os.PRIO_PROCESS, pid),
            partial(os.setpriority, os.PRIO_PROCESS, pid),
        ),
        _Setting("the recursion limit", sys.getrecursionlimit, sys.setrecursionlimit),
        _Setting("the sockets' timeout", socket.getdefaulttimeout, socket.setdefaulttimeout),
        _Setting("the collector", gc.isenabled, lambda on: gc.enable() if on else gc.disable()),
        _Setting("logging", lambda: logging.root.manager.disable, logging.disable),
        _Setting("sys.path", lambda: list(sys.path), partial(setattr, sys, "path")),
        *(_attribute(sys, name) for name in ("stdin", "stdout", "stderr")),
        _attribute(tempfile, "tempdir"),
    ]


def _descriptors() -> dict[int, tuple[int, int]]:
    """Each open one, with the identity of its file."""
    found = {}
    for number in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError):
            found[number] = (status := os.fstat(number)).st_dev, status.st_ino
    return found


def _is_listener(descriptor: int) -> bool:
    value, size = ctypes.c_int(), ctypes.c_uint(ctypes.sizeof(ctypes.c_int))
    option = socket.SOL_SOCKET, socket.SO_ACCEPTCONN
    _libc.getsockopt(descriptor, *option, ctypes.byref(value), ctypes.byref(size))
    return bool(value.value)


class ProcessState:
    """Puts back what a job on a thread has changed in the server's process.

    Make it while the server holds only the descriptors that it keeps for life.
    """

    def __init__(self) -> None:
        self.damage: list[str] = []  # What could not be put back.
        self._own = _descriptors()
        self._streams = {number: os.dup(number) for number in range(3)}

    @contextmanager
    def kept(self) -> Iterator[None]:
        listeners = {
            number: file for number, file in _descriptors().items() if _is_listener(number)
        }
        with ExitStack() as undo:  # Last first.

            def later(name: str, restore: Callable[..., object], *arguments: object) -> None:
                undo.callback(self._restore, name, partial(restore, *arguments))

            later("its descriptors", _vet_descriptors, self._own | listeners)
            later("the standard streams", self._put_streams)
            later("the current folder", os.chdir, "/")
            with suppress(OSError):
                later("the out-of-memory score", OOM_SCORE.write_text, OOM_SCORE.read_text())
            for setting in _settings():
                later(setting.name, _put_back, setting, setting.get())
            for number in _SIGNALS:
                _libc.sigaction(
                    number, None, action := ctypes.create_string_buffer(_SIGACTION_BYTES)
                )
                later("a signal handler", _libc.sigaction, number, action, None)
            for timer in signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF:
                later("a timer", signal.setitimer, timer, 0)
            for name in _LIMITS:
                limit = getattr(resource, name)
                later(name, _raise_limit, limit, resource.getrlimit(limit))
            yield

    def _restore(self, name: str, restore: Callable[[], object]) -> None:
        try:
            restore()
        except Exception as error:
            self.damage.append(f"{name} ({error})")

    def _put_streams(self) -> None:
        for number, spare in self._streams.items():
            _vet_file(spare, self._own[number])
            os.dup2(spare, number)
        if any(stream and stream.closed for stream in (sys.stdout, sys.stderr)):
            raise OSError("Python's were closed")


def _put_back(setting: _Setting, value: object) -> None:
    if setting.get() != value:
        setting.put(value)
        if setting.get() != value:
            raise OSError("it cannot be changed back")


def _raise_limit(limit: int, before: tuple[int, int]) -> None:
    """A limit that was raised does no harm, and may be the operator's doing."""
    now = resource.getrlimit(limit)
    if any(0 <= new < old or old < 0 <= new for new, old in zip(now, before, strict=True)):
        resource.setrlimit(limit, before)


def _vet_file(number: int, file: tuple[int, int]) -> None:
    if ((status := os.fstat(number)).st_dev, status.st_ino) != file:
        raise OSError(f"descriptor {number} was replaced")


def _vet_descriptors(own: dict[int, tuple[int, int]]) -> None:
    found = _descriptors()
    if lost := [number for number, file in own.items() if found.get(number) != file]:
        raise OSError(f"{lost} were closed")
    # Closing them is not safe: a driver opens some on first use, and keeps them.
    if len(found) > resource.getrlimit(resource.RLIMIT_NOFILE)[0] / 2:
        raise OSError(f"{len(found)} are left open")
