"""A simulated stock server, with the weaknesses that TVM's Python one was seen to have.

At a session's limit it sends SIGTERM and goes on at once. It knows nothing of a job's daemons, and
removes a work folder only after a job that ended well. A worker's crash ends its listening loop.
On a full disk it cuts an upload short, and reports success.
"""

import math
from contextlib import closing, suppress
from pathlib import Path
from signal import SIGTERM

import trio

from harness.tvm.simulation.host import SimHost
from harness.tvm.simulation.job import WEDGED, SimJob
from rpcstack.client import TrackerClient, TrackerLost
from rpcstack.host import Connection
from rpcstack.protocol import packets
from rpcstack.protocol.address import Address
from rpcstack.protocol.framing import U64
from rpcstack.protocol.values import Handle, Type
from rpcstack.server.acceptor import Acceptor, AdmittedClient
from rpcstack.server.settings import ServerSettings
from rpcstack.tasks import background

_START_S = 1.5
_A_MODULE = packets.encode(packets.wrap_result(Handle(Type.MODULE, 0)))[: -U64.size]  # Any.


class _StockJob(SimJob):
    """Stores as much of an upload as fits. No module loads without the rest."""

    def __init__(self, host: SimHost, file_sizes: dict[str, int]) -> None:
        super().__init__(host.board, host.process, isolated=True)
        self._file_sizes = file_sizes
        self._has_short_file = False

    def _upload(self, name: str, data: bytes) -> None:
        self._file_sizes[name] = stored = len(data[: self._board.max_file_bytes])
        self._has_short_file |= stored < len(data)

    async def _exchange(self, connection: Connection, reply: bytes) -> bytes:
        if self._has_short_file and reply.startswith(_A_MODULE):
            reply = packets.encode(packets.Raised("RuntimeError: unexpected end of file"))
        return await super()._exchange(connection, reply)


async def serve_as_stock(
    host: SimHost, tracker: Address, work_dir: Path, file_sizes: dict[str, int]
) -> None:
    await host.process.work(_START_S)
    settings = ServerSettings("stock", tracker=tracker)
    acceptor = Acceptor(host, settings)
    with suppress(TrackerLost), closing(await TrackerClient.connect(host, tracker, 60)) as client:
        async with background() as nursery:
            _, port = await acceptor.open(host.ip, nursery)
            while True:
                acceptor.match_key = host.secret()
                await client.put(settings.key, port, acceptor.match_key)
                admitted = await acceptor.next_client()
                if not await _serve_session(host, admitted, work_dir / host.secret(), file_sizes):
                    break
    await trio.sleep_forever()


async def _serve_session(
    host: SimHost, admitted: AdmittedClient, folder: Path, file_sizes: dict[str, int]
) -> bool:
    """Return whether the listening loop has survived."""
    host.board.folders[folder] = None
    job = _StockJob(host, file_sizes)
    if host.board.is_wedged:
        job.process.stop(WEDGED)
    with closing(admitted.connection), trio.move_on_after(admitted.limit_s or math.inf):
        await job.start(admitted.connection, folder)
        if await job.wait():
            return False
        host.board.folders.pop(folder, None)
        return True
    if not (job.process.ignores_sigterm or job.process.is_stopped_by("stop", "signal", WEDGED)):
        job.process.end(-SIGTERM)
    return True
