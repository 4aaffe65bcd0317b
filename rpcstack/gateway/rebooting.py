"""Rebooting a device, or cutting its power, as its table says."""

from contextlib import suppress

import trio

from rpcstack.gateway.deadlines import connect
from rpcstack.gateway.device_commands import words
from rpcstack.gateway.devices import Device
from rpcstack.host.board import BoardAccess, Outcome
from rpcstack.server.settings import ServerSettings

_REFUSALS = range(1, 128)  # Any other status may come of the device going down.


async def send_reboot(device: Device, access: BoardAccess, settings: ServerSettings) -> str:
    """Return the boot that is to end. An OSError means that it will not."""
    boot, outcome = None, Outcome(0)
    try:
        async with connect(access, settings) as board:
            boot = board.boot
            with trio.move_on_after(settings.reach_s):
                outcome = await board.run(words(device, device.reboot), "reboot")
    except OSError:
        if boot is None:
            raise
    if outcome.status in _REFUSALS:
        raise outcome.as_error("reboot")
    assert boot is not None
    return boot


async def cycle_power(device: Device, access: BoardAccess, settings: ServerSettings) -> None:
    with trio.move_on_after(settings.start_s, shield=True):  # Or the power might stay off.
        if (outcome := await access.run_here(words(device, device.power_cycle))).status:
            raise outcome.as_error("power_cycle")
        return
    raise TimeoutError(f"power_cycle took longer than {settings.start_s:g} s")


async def await_new_boot(
    device: Device, access: BoardAccess, settings: ServerSettings, old_boot: str | None
) -> bool:
    """A device may still answer for a while, and only another boot proves a reboot."""
    with trio.move_on_after(device.boot_s):
        while True:
            await trio.sleep(settings.relaunch_s)
            with suppress(OSError):
                async with connect(access, settings) as board:
                    if board.boot != old_boot:
                        return True
    return False
