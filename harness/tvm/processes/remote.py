"""Runs a target's server on a device, by ssh or adb, and does nothing to keep it well.

It runs as a script, on a device file that holds one device:
`serve FILE TRACKER FIRST_ADDRESS PORT_END` forwards those ports, and lasts as long as the server;
`reboot FILE` returns once the device is in another boot; `clear FILE` ends what is left there.
"""

import os
import sys
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path

import trio

from rpcstack.gateway.deadlines import connect
from rpcstack.gateway.device_commands import DeviceCommands
from rpcstack.gateway.devices import Device, read_devices
from rpcstack.gateway.rebooting import await_new_boot, send_reboot
from rpcstack.gateway.sweeper import Sweeper
from rpcstack.host import Connection, Listener
from rpcstack.host.board import Board, BoardAccess
from rpcstack.host.linux import LinuxHost, sockets
from rpcstack.host.network import reason
from rpcstack.protocol.address import Address
from rpcstack.server.settings import ServerSettings
from rpcstack.tasks import background, together

_SETTINGS = ServerSettings(relaunch_s=0.2)
_Destination = Callable[[], Awaitable[Address]]


async def _main(verb: str, file: str, *arguments: str) -> None:
    (device,) = read_devices(Path(file))
    location = device.location(Path.cwd())
    with closing(LinuxHost().access_board(location, partial(print, flush=True))) as access:
        if verb == "reboot":
            return await _reboot(device, access)
        async with connect(access, _SETTINGS) as board:
            commands = DeviceCommands(device, board, Sweeper(_SETTINGS), _SETTINGS)
            await commands.clear()
            if verb == "serve":
                tracker, first = map(Address.parse, arguments[:2])
                await _serve(board, commands, tracker, first, int(arguments[2]))


async def _reboot(device: Device, access: BoardAccess) -> None:
    boot = await send_reboot(device, access, _SETTINGS)
    if not await await_new_boot(device, access, _SETTINGS, boot):
        raise TimeoutError("the device has not come back in another boot")


async def _serve(
    board: Board, commands: DeviceCommands, tracker: Address, first: Address, port_end: int
) -> None:
    async def the_tracker() -> Address:
        return tracker

    forwarding = trio.Lock()

    async def the_server(port: int) -> Address:
        async with forwarding:
            return await board.forward(port)

    with ExitStack() as listeners:
        async with background() as nursery:
            for port in () if await _shares_our_network(board) else range(first.port, port_end):
                listener = await sockets.listen(first._replace(port=port))
                listeners.callback(listener.close)
                nursery.start_soon(_carry, listener, partial(the_server, port))
            from_device, far_tracker = await board.listen(None)
            listeners.callback(from_device.close)
            nursery.start_soon(_carry, from_device, the_tracker)
            await commands.run_server(far_tracker)
            await trio.sleep_forever()


async def _shares_our_network(board: Board) -> bool:
    """As with `ssh localhost`. Our end of a forward would then take the server's own port."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    test = '[ "$(readlink /proc/self/ns/net)" = "$0" ]', os.readlink("/proc/self/ns/net")
    return board.boot.startswith(boot) and not (await board.run(["sh", "-c", *test], "hook")).status


async def _carry(listener: Listener, destination: _Destination) -> None:
    async def join(near: Connection) -> None:
        with (
            closing(near),
            suppress(OSError),
            closing(await sockets.connect(await destination())) as far,
        ):
            async with background(partial(_pump, near, far)):
                await _pump(far, near)

    async with together() as nursery:
        while True:
            nursery.start_soon(join, await listener.accept())


async def _pump(source: Connection, sink: Connection) -> None:
    with closing(sink), suppress(OSError):
        while data := await source.receive():
            await sink.send(data)


if __name__ == "__main__":
    try:
        trio.run(partial(_main, *sys.argv[1:]))
    except OSError as error:
        sys.exit(reason(error))
