"""What to do next about a device that cannot serve. No I/O and no clock."""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

from rpcstack.gateway.devices import Device
from rpcstack.host.board import BadSetUp, BoardError, Reboot, Unreachable
from rpcstack.server.backoff import longer_backoff

Remedy = Literal["restarting", "unreachable", "rebooting", "power-cycling", "quarantined"]

_RESTARTS_FOR_A_RUNG = 3
_REBOOTS_IN_VAIN = 6  # In an hour, if the device file sets no limit.
_HOUR_S = 3600


class Step(NamedTuple):
    """A remedy, and the pause before the server is started again."""

    remedy: Remedy
    pause_s: float = 0


class Ladder:
    """Climbs from restarts to a reboot, a power cycle and quarantine, as the device file allows."""

    def __init__(self, relaunch_s: float) -> None:
        self._relaunch_s = relaunch_s
        self.reboots: list[Reboot] = []  # Power cycles too.
        self.on_reboots_changed: Callable[[], None] = lambda: None
        self.reset()

    def reset(self) -> None:
        """The device has been of use, so its next failure starts at the bottom."""
        self._restarts = self._backoff = 0
        self._lost_at, self._booted_at = math.inf, -math.inf
        self._tried_at: dict[Remedy, float] = {}
        self._is_reboot_owed = False

    def note_ready(self) -> None:
        self._lost_at = math.inf

    def note_new_boot(self, now: float) -> None:
        self._booted_at = now

    def note_reboot(self, now: float) -> None:
        self.reboots = [*self._recent_reboots(now), Reboot(now)]
        self.on_reboots_changed()

    def note_good_job(self) -> None:
        """So its last reboot cured it. Bad kernels must not use up what a failing device gets."""
        if self.reboots and not self.reboots[-1].has_helped:
            self.reboots[-1] = self.reboots[-1]._replace(has_helped=True)
            self.on_reboots_changed()

    def note_unsent_reboot(self) -> None:
        """It gets another turn once the device answers."""
        self._is_reboot_owed = True

    def climb(self, device: Device, error: OSError, now: float) -> Step:
        pause_s, self._backoff = self._backoff * self._relaunch_s, longer_backoff(self._backoff)
        short_pause_s = min(pause_s, self._relaunch_s)
        if isinstance(error, Unreachable):
            self._lost_at = min(self._lost_at, now)
            if now < self._lost_at + device.boot_s:  # It may be in the middle of booting.
                return Step("unreachable", short_pause_s)
        else:
            self._lost_at = math.inf
            if self._is_reboot_owed:
                self._is_reboot_owed = False
                self._tried_at.pop("rebooting", None)
            # No reboot mends these. An error of another kind is this machine's.
            if isinstance(error, BadSetUp) or not isinstance(error, BoardError):
                return Step("quarantined", pause_s)
            if now < self._booted_at + device.boot_s:  # adbd answers long before an app can start.
                return Step("restarting", short_pause_s)
            self._restarts += 1
            if self._restarts <= _RESTARTS_FOR_A_RUNG:
                return Step("restarting", pause_s)
        if remedy := self._next_rung(device, now):
            self._tried_at[remedy] = now
            self._restarts = self._backoff = 0
            return Step(remedy)
        return Step("quarantined", pause_s)

    def _next_rung(self, device: Device, now: float) -> Remedy | None:
        """Each is tried once, and again every hour for as long as the device stays out."""
        recent, most = self._recent_reboots(now), device.reboots_per_hour
        in_vain = sum(not one.has_helped for one in recent)
        if len(recent) >= most if most else in_vain >= _REBOOTS_IN_VAIN:
            return None
        rungs: dict[Remedy, object] = {
            "rebooting": device.reboot,
            "power-cycling": device.power_cycle,
        }
        for remedy, command in rungs.items():
            if command and now >= self._tried_at.get(remedy, -math.inf) + _HOUR_S:
                return remedy
        return None

    def _recent_reboots(self, now: float) -> list[Reboot]:
        return [one for one in self.reboots if one.at > now - _HOUR_S]
