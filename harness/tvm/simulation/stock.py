"""A simulated stock server, with the weaknesses that TVM's Python one was seen to have.

At a session's limit it sends SIGTERM and goes on at once. It knows nothing of a job's daemons, and
removes a work folder only after a job that ended well. A worker's crash ends its listening loop.
"""

import math
from contextlib import closing, suppress
from pathlib import Path
from signal import SIGTERM

import trio

from harness.tvm.simulation.host import SimHost
from harness.tvm.simulation.job import WEDGED, SimJob
from rpcstack.client import TrackerClient, TrackerLost
from rpcstack.protocol.address import Address
from rpcstack.server.acceptor import Acceptor, AdmittedClient
from rpcstack.server.settings import ServerSettings
from rpcstack.tasks import background

_START_S = 1.5


async def serve_as_stock(host: SimHost, tracker: Address, work_dir: Path) -> None:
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
                if not await _serve_session(host, admitted, work_dir / host.secret()):
                    break
    await trio.sleep_forever()


async def _serve_session(host: SimHost, admitted: AdmittedClient, folder: Path) -> bool:
    """Return whether the listening loop has survived."""
    host.board.folders[folder] = None
    job = SimJob(host.board, host.process, isolated=True)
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
