"""Standing in at the tracker for a server that cannot be replaced, because its job will not die."""

from contextlib import closing, suppress

import trio

from rpcstack.client import TrackerClient, TrackerLost
from rpcstack.events import Stuck
from rpcstack.host import Host
from rpcstack.protocol.tracker import ServerInfo
from rpcstack.server.link import Launch
from rpcstack.server.settings import ServerSettings


async def report_stuck(
    host: Host, settings: ServerSettings, addr: tuple[str | None, int] | None, order: Launch
) -> None:
    """List the device as stuck, and offer nothing, until cancelled."""
    host.log(event := Stuck())
    key = f"server:{settings.key}"
    info = ServerInfo(
        key,
        addr,
        settings.heartbeat_s,
        order.restarts,
        str(event),
        is_stuck=True,
        instance=order.instance,
    )
    while settings.tracker and addr:
        with suppress(TrackerLost):
            tracker = await TrackerClient.connect(host, settings.tracker, settings.silence_s)
            with closing(tracker):
                while True:
                    await tracker.update_info(info)
                    await trio.sleep(settings.heartbeat_s)
        await trio.sleep(settings.heartbeat_s)
