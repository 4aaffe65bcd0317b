"""The process in which a Driver runs. It takes one job on each connection to its socket."""

import gc
import os
import queue
import socket
import sys
import threading
import traceback
from contextlib import suppress
from pathlib import Path

import msgspec

from harness.drivers.blocking.loading import DriverChoice
from harness.drivers.blocking.messages import READY, Reply, Request, short_name
from harness.drivers.driver import Driver, Setup
from harness.drivers.errors import JobError
from harness.targets.commands import literal

# A system whose limit fails keeps one thread for each hung job, and later jobs must get past.
_THREADS = 48
_Inbox = queue.Queue[socket.socket]  # Of one thread.
_WHAT_TO_RAISE = "if that is its system's answer, raise JobFailed, TimedOut, WorkerEnded or JobLost"


class CallerProcess:
    """Gives each job from the engine to the driver, on a thread that lasts as long as it does."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._listener = socket.socket(socket.AF_UNIX)
        self._sockets = {self._listener}
        # The last to finish goes first, so that a client which keeps a connection for each thread
        # uses that again, as it would for a real caller.
        self._idle: queue.LifoQueue[_Inbox] = queue.LifoQueue()

    def serve(self, path: Path) -> None:
        # A forked worker would hide this process's end, and its kernel could write to the engine.
        os.register_at_fork(after_in_child=self._close_sockets)
        path.unlink(missing_ok=True)
        with short_name(path) as name:
            self._listener.bind(name)
        self._listener.listen()
        for _ in range(_THREADS):
            threading.Thread(target=self._keep_answering, daemon=True).start()
        threading.Thread(target=self._keep_accepting, daemon=True).start()
        threading.Event().wait()

    def _keep_accepting(self) -> None:
        while True:
            connection, _ = self._listener.accept()
            self._sockets.add(connection)
            self._idle.get().put(connection)

    def _keep_answering(self) -> None:
        inbox = _Inbox()
        self._idle.put(inbox)
        while True:
            with inbox.get() as connection:
                reply = self._answer(connection)
                self._idle.put(inbox)  # Before the reply, which the next call may follow at once.
                with suppress(OSError):  # The engine may have given up.
                    connection.sendall(reply)
            self._sockets.discard(connection)
            gc.collect()  # A descriptor that only garbage holds is no leak.

    def _answer(self, connection: socket.socket) -> bytes:
        line = b""
        with suppress(OSError), connection.makefile("rb") as requests:
            connection.sendall(READY)
            line = requests.readline()
        return (
            line and msgspec.json.encode(self._run(msgspec.json.decode(line, type=Request))) + b"\n"
        )

    def _run(self, request: Request) -> Reply:
        try:
            text: object = self._driver.run(request.call, request.limit_s)
        except JobError as error:
            return Reply(failure=error.failure)
        except BaseException as error:
            traceback.print_exc()
            return Reply(mistake=f"raised {_where(error, type(self._driver))}; {_WHAT_TO_RAISE}")
        if not isinstance(text, str):
            return Reply(mistake=f"returned {text!r:.80}; it must return the job's reply as a str")
        return Reply(text)

    def _close_sockets(self) -> None:
        while self._sockets:
            self._sockets.pop().close()


def _where(error: BaseException, driver: type[Driver]) -> str:
    """The error, and the last line of the driver's own file that it passed through."""
    file = sys.modules[driver.__module__].__file__
    frames = [one for one in traceback.extract_tb(error.__traceback__) if one.filename == file]
    return repr(error) + "".join(
        f" at {Path(one.filename).name}:{one.lineno}" for one in frames[-1:]
    )


def _main(choice: str, host: str, port: str, path: str) -> None:
    driver, settings = DriverChoice.from_text(choice).load()
    CallerProcess(driver(Setup(host, int(port), settings))).serve(Path(path))


def command(choice: DriverChoice) -> tuple[str, ...]:
    """That starts this module."""
    text = literal(choice.to_text())
    return "{python}", "-P", "-u", "-m", __name__, text, "{host}", "{port}", "{socket}"


if __name__ == "__main__":
    _main(*sys.argv[1:])
