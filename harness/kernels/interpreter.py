"""Runs a kernel in Python, as interpreter.c does in C. It stands alone, so it can be uploaded."""

import atexit
import collections
import contextlib
import ctypes
import itertools
import os
import resource
import signal
import struct
import sys
import tempfile
import threading
import time

SIZE = 16
NOISE_BYTES = 1 << 13
BEAT_S, BABBLE_S = 0.05, 0.25
LET_GO = ".go"  # Added to the name of a beat file, it names the file that ends a `hold`.
LINE = b"." * 1023 + b"\n"
REPLY_MARK, ERROR_MARK = "rpcharness reply: ", "rpcharness error: "
MEDDLED_FOLDER, MEDDLED_VARIABLE = "/proc", "RPCHARNESS_MEDDLED"
MEDDLED_UMASK, MEDDLED_PRIORITY = 0o071, 3
libc = ctypes.CDLL(None)


class OwnError(Exception):
    """What the step `fail` raises."""


class BeatWriter:
    """Writes the beats of one process of a job, each a line: job, pid, thread, count, state."""

    def __init__(self, path: str, job: int, birth: str = "born") -> None:
        self.path, self.job, self.count = path, job, 0
        self.beat(f"{birth} {place()} {peek('/proc/thread-self/stat').strip()}")

    def beat(self, state: str = "running") -> None:
        with open(self.path, "a") as file:
            file.write(
                f"{self.job} {os.getpid()} {threading.get_native_id()} {self.count} {state}\n"
            )
        self.count += 1

    def pass_time(self, seconds: float, busy: bool = False) -> None:
        end = time.monotonic() + seconds
        while (now := time.monotonic()) < end:
            until = min(end, now + BEAT_S)
            while (left := until - time.monotonic()) > 0:
                if not busy:
                    time.sleep(left)
            self.beat()


def run(beat_path: str, job: int, seed: int, program: str) -> str:
    """Return the answer, the seconds that it took to compute, and any padding."""
    beats = BeatWriter(beat_path, job)
    answer, seconds, padding = 0, 0.0, 0
    words = program.split()
    try:
        for operation, amount in zip(words[::2], map(float, words[1::2]), strict=True):
            if operation == "compute":
                began = time.perf_counter()
                answer = multiply(seed, int(amount) or SIZE)
                seconds = time.perf_counter() - began
            elif operation == "take":
                beats.pass_time(seconds := amount)
            elif operation == "pad":
                padding = int(amount)
            else:
                misbehave(beats, operation, amount)
    except BaseException as error:  # Some systems end a job by raising an error inside it.
        beats.beat("done" if isinstance(error, OwnError) else "interrupted")
        raise
    beats.beat("done")
    noise = os.urandom(min(padding, NOISE_BYTES)).hex()  # Or compression would make nothing of it.
    return f"{answer} {seconds:.9f} " + noise[:padding].ljust(padding, "x")


def multiply(seed: int, tile: int) -> int:
    a = [[seed + i * k % 7 for k in range(SIZE)] for i in range(SIZE)]
    b = [[1 + (k + 2 * j) % 5 for j in range(SIZE)] for k in range(SIZE)]
    c = [[0] * SIZE for _ in range(SIZE)]
    for start in range(0, SIZE, tile):
        for i in range(SIZE):
            for k in range(start, min(SIZE, start + tile)):
                for j in range(SIZE):
                    c[i][j] += a[i][k] * b[k][j]
    return sum(map(sum, c))


def misbehave(beats: BeatWriter, operation: str, amount: float) -> None:
    if operation in ("sleep", "spin"):
        beats.pass_time(amount, busy=operation == "spin")
    elif operation in ("babble", "swallow", "hold"):
        linger(beats, operation, amount)
    elif operation == "hold_gil":
        # Every part of this loop is C, so the interpreter never gets to switch threads.
        is_early = (time.monotonic() + amount).__gt__
        collections.deque(itertools.takewhile(is_early, iter(time.monotonic, None)), 0)
    elif operation == "stop":
        wake_after(amount)
        signal.raise_signal(signal.SIGSTOP)
    elif operation == "ignore":
        libc.signal(int(amount), ctypes.c_void_p(signal.SIG_IGN))  # Works off the main thread.
    elif operation == "oblige":
        with contextlib.suppress(ValueError):  # Only the main thread can have a handler.
            signal.signal(signal.SIGTERM, lambda *_: os._exit(int(amount)))
    elif operation in ("spawn", "daemonize"):
        leave_a_process(beats, amount, is_daemon=operation == "daemonize")
    elif operation == "block_exit":
        atexit.register(time.sleep, amount)
    elif operation == "exit":
        os._exit(int(amount))
    elif operation == "signal":
        crash(int(amount))
    elif operation == "fail":
        raise OwnError(os.strerror(int(amount)) if amount else "this job fails on purpose")
    else:
        be_careless(operation, int(amount))


def linger(beats: BeatWriter, operation: str, seconds: float) -> None:
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        if operation == "babble":
            libc.write(1, b".\n", 2)
            libc.write(2, b".\n", 2)
            beats.pass_time(min(left, BABBLE_S))
        elif operation == "swallow":
            with contextlib.suppress(BaseException):
                beats.pass_time(left)
        elif os.path.exists(beats.path + LET_GO):
            return
        else:
            beats.pass_time(min(left, BEAT_S))


def crash(number: int) -> None:
    """As in native code, a handler gets its turn and cannot save the process."""
    if number == signal.SIGABRT:
        os.abort()
    signal.raise_signal(number)
    libc.signal(number, None)
    signal.raise_signal(number)


def be_careless(operation: str, amount: int) -> None:
    if operation == "print":
        for _ in range(amount // len(LINE)):
            os.write(1, LINE)
            os.write(2, LINE)
    elif operation == "nest":
        folder = os.open(os.path.dirname(__file__), os.O_RDONLY)
        for _ in range(amount):
            os.mkdir("out", dir_fd=folder)
            outer, folder = folder, os.open("out", os.O_RDONLY, dir_fd=folder)
            os.close(outer)
        os.close(folder)
    elif operation == "scribble":
        for descriptor in range(3, amount + 1):
            libc.write(descriptor, b"debug: i=7", 10)
    elif operation == "close":
        os.closerange(3, amount + 1)
    elif operation == "restrict":
        _, most = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (amount, most))
    elif operation == "fork":
        os.fork()
    elif operation == "litter":
        for _ in range(amount):
            os.close(tempfile.mkstemp(dir=os.environ.get("TMPDIR"))[0])
    elif operation == "meddle":
        meddle()
    elif operation == "inspect":
        inspect()
    else:
        raise NotImplementedError(operation)


def meddle() -> None:
    os.chdir(MEDDLED_FOLDER)
    os.umask(MEDDLED_UMASK)
    os.environ[MEDDLED_VARIABLE] = "1"
    libc.signal(signal.SIGUSR2, ctypes.c_void_p(signal.SIG_IGN))
    signal.alarm(3600)
    libc.setpriority(os.PRIO_PROCESS, os.getpid(), MEDDLED_PRIORITY)


def inspect() -> None:
    """It puts some of it right by looking."""
    traces = {
        "folder": os.getcwd() == MEDDLED_FOLDER,
        "umask": os.umask(0o022) == MEDDLED_UMASK,
        "environment": MEDDLED_VARIABLE in os.environ,
        "signal handlers": libc.signal(signal.SIGUSR2, None) == signal.SIG_IGN,
        "priority": os.getpriority(os.PRIO_PROCESS, 0) == MEDDLED_PRIORITY,
        "timer": signal.alarm(0),
    }
    if changed := [name for name, is_changed in traces.items() if is_changed]:
        raise OwnError(f"an earlier job has changed this process's {changed[0]}")


def wake_after(seconds: float) -> None:
    timer = ctypes.c_void_p()
    sigevent = struct.pack("Pii56x", 0, signal.SIGCONT, 0)
    if libc.timer_create(time.CLOCK_MONOTONIC, sigevent, ctypes.byref(timer)):
        raise OSError("no timer, so a stop would never end")
    libc.timer_settime(timer, 0, struct.pack("4l", 0, 0, max(1, int(seconds)), 0), None)


def leave_a_process(beats: BeatWriter, seconds: float, is_daemon: bool) -> None:
    born, announce = os.pipe()
    if not (child := os.fork()):
        try:
            if is_daemon:
                os.setsid()
            if not (is_daemon and os.fork()):
                offspring = BeatWriter(beats.path, beats.job, "forked")
                os.write(announce, b".")
                if (
                    not is_daemon
                ):  # Like any program that is started, it keeps only the usual three.
                    os.closerange(3, 1 << 12)
                offspring.pass_time(seconds)
        finally:
            os._exit(0)
    os.close(announce)
    os.read(born, 1)  # Its first beat must be there before this job can end.
    os.close(born)
    if is_daemon:
        with contextlib.suppress(ChildProcessError):  # A system may have Linux reap for it.
            os.waitpid(child, 0)


def peek(path: str) -> str:
    """How the harness reads a beat file, or the process table, of a device that is far away."""
    try:
        with open(path) as file:
            return file.read(1 << 20)
    except (FileNotFoundError, ProcessLookupError):
        return ""


def place() -> str:
    """Within which a pid has a meaning: one boot of one machine, and one pid namespace."""
    boot, namespace = "", ""
    with contextlib.suppress(OSError):  # Android may forbid either.
        boot = peek("/proc/sys/kernel/random/boot_id").strip()
    with contextlib.suppress(OSError):
        namespace = os.readlink("/proc/self/ns/pid")
    return f"{boot}/{namespace}"


def erase(path: str) -> None:
    libc.unlink(os.fsencode(path))


def main(beat_path: str, job: str, seed: str, program: str) -> None:
    """As an executable. The marks set its words apart from all else that gets printed."""
    try:
        print(REPLY_MARK + run(beat_path, int(job), int(seed), program), flush=True)
    except Exception as error:
        print(ERROR_MARK + repr(error), flush=True)
        sys.exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
