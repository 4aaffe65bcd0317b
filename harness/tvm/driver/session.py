"""One session of TVM's protocol, in which the uploaded interpreter runs kernels."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from harness.drivers.async_driver import HeldSession
from harness.drivers.call import KernelCall
from harness.drivers.errors import Failure, JobError
from harness.kernels import Kernel
from harness.targets.fleet import Device
from harness.tvm.artifacts import Artifact
from harness.tvm.driver.late_reader import LateReader
from harness.tvm.driver.uploaded import UploadedInterpreter
from rpcstack import client

_COUNTER = re.compile(r":(\d+)-\w+\Z")


class TvmSession(HeldSession):
    """The stack's own client session, with its errors turned into the harness's."""

    def __init__(
        self,
        opened: client.Session,
        device: Device,
        server_pid: int | None,
        artifact: Artifact,
        has_counter: bool,
    ) -> None:
        self.device = device
        self.server_pid = server_pid
        self.opened_at, self.limit_s = opened.opened_at, opened.limit_s
        self.match_key = opened.grant.match_key
        counter = _COUNTER.search(self.match_key)
        self.counter = int(counter[1]) if counter and has_counter else None
        self._opened = opened
        self._interpreter = UploadedInterpreter(opened, artifact)

    async def load(self, kernel: Kernel) -> None:
        self.is_garbled = False
        with as_job_error():
            if kernel.upload_bytes:
                await self._opened.upload("ballast", bytes(kernel.upload_bytes))
            await self._interpreter.load()

    async def run(self, call: KernelCall, deaf_s: float = 0) -> str:
        reader = LateReader(self._opened.connection, deaf_s)

        def fall_deaf() -> None:
            if deaf_s:
                self._opened.connection = reader

        try:
            with as_job_error():
                return await self._interpreter.call("run", *call.arguments, before_reply=fall_deaf)
        finally:
            self.is_garbled = reader.heard_error

    async def idle(self) -> None:
        with as_job_error():
            await self._opened.exchange(b"")

    async def upload(self, name: str, data: bytes) -> None:
        with as_job_error():
            await self._opened.upload(name, data)

    async def remove(self, name: str) -> None:
        with as_job_error():
            await self._opened.call("tvm.rpc.server.remove", name)

    async def peek(self, path: str) -> str:
        return await self._call("peek", path)

    async def place(self) -> str:
        return await self._call("place")

    async def erase(self, path: str) -> None:
        await self._call("erase", path)

    def hang_up(self) -> None:
        self._opened.connection.close()

    def close(self) -> None:
        self._opened.close()

    async def _call(self, name: str, *arguments: str | int) -> str:
        with as_job_error():
            return await self._interpreter.call(name, *arguments)


@contextmanager
def as_job_error() -> Iterator[None]:
    """The client's error stays at hand, as the cause."""
    try:
        yield
    except client.RpcError as error:
        status, told, silent = None, True, False
        match error:
            case client.WorkerExited():
                status = error.code
            case client.WorkerCrashed():
                status = error.signal
            case client.SessionTimeout():
                told = error.told
            case client.DeviceLost():
                told, silent = False, error.silent
        blamed = error.implicates_candidate
        raise JobError(Failure(error.failure, str(error), status, told, silent, blamed)) from error
