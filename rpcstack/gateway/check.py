"""Trying a device once, as `--check` does. It never reboots one, or cuts its power."""

import re
from collections import deque
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from rpcstack.gateway.deadlines import answer_within, connect
from rpcstack.gateway.device_commands import words
from rpcstack.gateway.device_server import DeviceServer
from rpcstack.gateway.devices import Device
from rpcstack.gateway.sweeper import Sweeper
from rpcstack.host import Host
from rpcstack.host.board import BadSetUp
from rpcstack.host.network import reason
from rpcstack.protocol import packets
from rpcstack.server.settings import ServerSettings

_FIND_PROGRAM = "sh", "-c", 'command -v "$0" >/dev/null'
_KEEPS_ITS_PORT = "sh", "-c", '! command -v getprop || [ -n "$(getprop persist.adb.tcp.port)" ]'
_WOULD_BE_STRANDED = (
    "a reboot would strand it, since it forgets `adb tcpip`; connect it by USB, set "
    "persist.adb.tcp.port on it, or take out reboot and power_cycle"
)


class Finding(NamedTuple):
    """What trying one device has shown."""

    is_good: bool
    text: str


async def check_device(
    host: Host, settings: ServerSettings, device: Device, folder: Path
) -> Finding:
    problems = []
    printed: deque[str] = deque(maxlen=3)
    with closing(host.access_board(device.location(folder), printed.append)) as access:
        try:
            for program in words(device, device.power_cycle)[:1]:
                if (await access.run_here([*_FIND_PROGRAM, program])).status:
                    problems.append(f"power_cycle runs {program!r}, which is not on this machine")
            async with connect(access, settings) as board:
                with answer_within(settings.reach_s):
                    if await board.processes(None):
                        raise BadSetUp(
                            "another gateway has processes there under this name, so it was not "
                            "tried; if that one has gone, the next to start will clear them"
                        )
                for program in words(device, device.reboot)[:1]:
                    with answer_within(settings.reach_s):
                        if (await board.run([*_FIND_PROGRAM, program], "hook")).status:
                            problems.append(f"reboot runs {program!r}, which is not on the device")
                if re.fullmatch(r".+:\d+", device.adb or "") and (
                    device.reboot or device.power_cycle
                ):
                    with answer_within(settings.reach_s):
                        if (await board.run(_KEEPS_ITS_PORT, "hook")).status:
                            problems.append(_WOULD_BE_STRANDED)
                server = DeviceServer(host, settings, device, board, Sweeper(settings))
                async with server.started():
                    if complaint := await server.commands.check_health():
                        problems.append(complaint)
        except OSError as error:
            problems.append(reason(error))
            if printed and printed[-1].strip() not in problems[-1]:
                problems.append(f"the last that it printed was: {' / '.join(printed)}")
    if problems:
        return Finding(False, "; ".join(problems))
    release = "0.20 or older" if server.encoding is packets.OLD else "0.21 or later"
    return Finding(True, f"ok, its server speaks TVM {release}")
