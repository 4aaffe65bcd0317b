"""How one device is set up. The defaults are the command line's."""

from msgspec import Struct

from rpcstack.protocol.address import Address

LOOPBACK = "127.0.0.1"


class ServerSettings(Struct, frozen=True):
    """What a server's flags set."""

    key: str = ""
    host: str | None = None  # None: loopback, or the address by which the tracker is reached.
    port: int = 9090
    port_end: int = 9199
    tracker: Address | None = None
    custom_addr: str | None = None
    through_proxy: bool = False
    allow: tuple[str, ...] = ()
    on_timeout: str = "kill-worker"
    max_session_s: float | None = None
    grace_s: float = 2.0
    relaunch_s: float = 5.0
    heartbeat_s: float = 2.0
    start_s: float = 60.0
    boot: str | None = None  # Of this machine, so that a tracker's record can show reboots.
    name: str | None = None  # Of a device behind a gateway or a proxy.

    @property
    def silence_s(self) -> float:
        """How long the tracker, or the server itself, may be silent before it counts as gone."""
        return 3 * self.heartbeat_s

    @property
    def reach_s(self) -> float:
        """How long a gateway waits for a login, or for a short command on a device."""
        return 10 * self.heartbeat_s
