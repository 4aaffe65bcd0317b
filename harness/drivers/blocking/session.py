"""One job, from the engine to a caller and back."""

import math
import os
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
import trio
from msgspec import structs

from harness.drivers.async_driver import Session
from harness.drivers.blocking.layout import Caller
from harness.drivers.blocking.messages import READY, Reply, Request, short_name
from harness.drivers.call import KernelCall
from harness.drivers.errors import Failure, JobError, JobLost
from harness.errors import WrongUse
from harness.history.description import Description
from harness.kernels import BEAT_S, Kernel
from harness.targets.fleet import Device
from rpcstack.tasks import background


@dataclass
class Progress:
    """What the calls to one device share."""

    answered_at: float = -math.inf  # The last of them.


class CallerSession(Session):
    """A connection to a device's caller, which takes one job."""

    limit_s: float

    def __init__(
        self,
        target: Description,
        device: Device,
        caller: Caller,
        limit_s: float,
        stream: trio.SocketStream,
        progress: Progress,
    ) -> None:
        self.device = device
        self.limit_s = limit_s
        self.opened_at = trio.current_time()
        self.server_pid = device.machine.top_pid
        self.call: KernelCall | None = None
        self.is_good = True
        self.has_returned = False  # Its job ran to its end, with a result or an ordinary error.
        self.may_need_a_spare = False  # An earlier job still takes up a worker.
        self.on_close: Callable[[], None] = lambda: None
        self._target = target
        self._caller = caller
        self._stream = stream
        self._progress = progress
        # Past the grace, so that silence is evidence.
        self._late_s = target.limits.grace_s + target.limits.slack_s

    async def load(self, kernel: Kernel) -> None:
        if kernel.needs_work_folder:
            self._target.require("sessions")
        self.is_good = kernel.fate_under(self.limit_s) == "returns" and not kernel.guarantees

    async def run(self, call: KernelCall, deaf_s: float = 0) -> str:
        self.call, is_spare = call, self.may_need_a_spare and self.is_good
        with (
            self._caller.device.starting_spares() if is_spare else nullcontext(),
            trio.move_on_after(self.limit_s + self._late_s) as patience,
        ):
            async with background() as nursery:
                if self._target.counts_from_start:
                    nursery.start_soon(self._wait_for_its_start, call, patience)
                reply = await self._exchange(Request(call, self.limit_s))
            return self._read(reply)
        message = (
            f"the driver was still waiting {self._late_s:g} s after the limit, when the harness "
            "gave up (limits.grace_s plus slack_s)"
        )
        if self._target.counts_from_start and not os.path.exists(call.beat_path):
            waited_s = trio.current_time() - self.opened_at
            message = f"its job had not started after {waited_s:.0f} s, when the harness gave up"
        raise JobError(Failure("lost", message, told=False, silent=True, blamed=False))

    def close(self) -> None:
        self._stream.socket.close()
        self.on_close()

    def hang_up(self) -> None:
        self._caller.machine.kill_all()

    async def _wait_for_its_start(self, call: KernelCall, patience: trio.CancelScope) -> None:
        """It may stand in a queue for as long as that moves."""
        limits, patience_s = self._target.limits, self.limit_s + self._late_s
        while not os.path.exists(call.beat_path):
            queued_s = trio.current_time() - self.opened_at
            # The system's clock begins a little before the first beat.
            self.queued_s = max(0, queued_s - limits.slack_s), queued_s + BEAT_S
            moved_at = max(self.opened_at, self._progress.answered_at)
            patience.deadline = moved_at + max(patience_s, limits.recover_s)
            await trio.sleep(BEAT_S)
        patience.deadline = trio.current_time() + patience_s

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
        self._progress.answered_at = now = trio.current_time()
        self.has_returned = not reply.failure or reply.failure.outcome == "error"
        if not (failure := reply.failure):
            return reply.text
        if failure.outcome == "lost" and now >= self.opened_at + self.queued_s[0] + self.limit_s:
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
