"""What the tracker and the log are told of one device."""

from collections.abc import Callable

from msgspec import structs

from rpcstack.events import DeviceOut, DeviceReady, DeviceRebooted, SessionFailed
from rpcstack.host import Host
from rpcstack.protocol.endings import Ending, count_failure
from rpcstack.protocol.tracker import ServerInfo
from rpcstack.server.session import describe_failure


class Status:
    """A device's state, last failure, restarts and reboots. It outlasts a change in the file."""

    def __init__(self, host: Host, name: str) -> None:
        self.sessions = 0
        self.boot: str | None = None
        self.info = ServerInfo(
            name=name, restarts=0, reboots=0, recovery="starting", instance=host.secret()[:8]
        )
        self.on_change: Callable[[], None] = lambda: None
        self._host = host
        self._has_started = False

    def note_new_settings(self) -> None:
        self._update(recovery="starting")

    def note_boot(self, boot: str) -> bool:
        """Return whether the device has rebooted since it was last seen."""
        if is_new := self.boot not in (None, boot):
            self._host.log(DeviceRebooted(), self.info.name)
            self._update(reboots=(self.info.reboots or 0) + 1)
        self.boot = boot
        return is_new

    def note_start(self) -> None:
        self._update(restarts=(self.info.restarts or 0) + self._has_started)
        self._has_started = True

    def note_ready(self) -> None:
        if self.info.recovery:
            self._host.log(DeviceReady(), self.info.name)
            self._update(recovery="")

    def note_failed_session(self, ending: Ending | None) -> None:
        reason = describe_failure(ending)
        self._host.log(SessionFailed(self.sessions, reason), self.info.name)
        self._update(last_failure=reason, failures=count_failure(self.info.failures, ending))

    def note_out(self, reason: str, recovery: str, pause_s: float = 0) -> None:
        """A device that is out all night for one reason gets one line."""
        if (reason, recovery) != (self.info.last_failure, self.info.recovery):
            self._host.log(DeviceOut(reason, recovery, pause_s), self.info.name)
            self._update(last_failure=reason, recovery=recovery)

    def _update(self, **changes: object) -> None:
        self.info = structs.replace(self.info, **changes)
        self.on_change()
