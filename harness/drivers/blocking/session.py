"""One job, from the engine to a caller and back."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec
import trio
from msgspec import structs

from harness.drivers.async_driver import Session
from harness.drivers.blocking.messages import READY, Reply, Request, short_name
from harness.drivers.call import KernelCall
from harness.drivers.errors import Failure, JobError, JobLost
from harness.errors import WrongUse
from harness.history.description import Description
from harness.kernels import Kernel
from harness.targets.fleet import Device
from harness.targets.process.machine import ProcessMachine


class CallerSession(Session):
    """A connection to a device's caller, which takes one job."""

    limit_s: float

    def __init__(
        self,
        target: Description,
        device: Device,
        caller: ProcessMachine,
        limit_s: float,
        stream: trio.SocketStream,
    ) -> None:
        self.device = device
        self.limit_s = limit_s
        self.opened_at = trio.current_time()
        self.server_pid = device.machine.top_pid
        self.call: KernelCall | None = None
        self.has_returned = False  # Its job ran to its end, with a result or an ordinary error.
        self.on_close: Callable[[], None] = lambda: None
        self._target = target
        self._caller = caller
        self._stream = stream

    async def load(self, kernel: Kernel) -> None:
        if kernel.needs_work_folder:
            self._target.require("sessions")

    async def run(self, call: KernelCall, deaf_s: float = 0) -> str:
        self.call = call
        # Past the grace, so that silence is evidence.
        late_s = self._target.limits.grace_s + self._target.limits.slack_s
        with trio.move_on_after(self.limit_s + late_s):
            return self._read(await self._exchange(Request(call, self.limit_s)))
        message = (
            f"the driver was still waiting {late_s:g} s after the limit, when the harness gave up "
            "(limits.grace_s plus slack_s)"
        )
        raise JobError(Failure("lost", message, told=False, silent=True, blamed=False))

    def close(self) -> None:
        self._stream.socket.close()
        self.on_close()

    def hang_up(self) -> None:
        self._caller.kill_all()

    async def _exchange(self, request: Request) -> Reply:
        line = bytearray()
        with suppress(trio.BrokenResourceError):
            await self._stream.send_all(msgspec.json.encode(request) + b"\n")
            while not line.endswith(b"\n") and (data := await self._stream.receive_some()):
                line += data
        try:
            return msgspec.json.decode(line, type=Reply)
        except ValueError:  # A kernel that runs in the caller itself can end it, or write here.
            raise JobLost(f"its caller {'was corrupted' if line else 'ended'}") from None

    def _read(self, reply: Reply) -> str:
        if reply.mistake:
            raise WrongUse(f"the driver of {self._target.name} {reply.mistake}")
        self.has_returned = not reply.failure or reply.failure.outcome == "error"
        if not (failure := reply.failure):
            return reply.text
        if failure.outcome == "lost" and trio.current_time() >= self.opened_at + self.limit_s:
            failure = structs.replace(failure, outcome="timeout")  # By the caller's own clock.
        raise JobError(failure)


async def connect(path: Path, within_s: float) -> trio.SocketStream | None:
    """A connection on which the caller has said that it is ready."""
    with suppress(OSError, trio.BrokenResourceError), trio.move_on_after(within_s):
        with short_name(path) as name:
            stream = await trio.open_unix_socket(name)
        try:
            if await stream.receive_some() == READY:
                return stream
        except BaseException:
            stream.socket.close()
            raise
        stream.socket.close()
    return None
