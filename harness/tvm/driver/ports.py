"""What a device's port does with a peer that says nothing."""

from contextlib import closing, suppress
from typing import Literal

import trio

from rpcstack.host import Host
from rpcstack.protocol.address import Address

PortState = Literal["listens", "refuses", "hangs up", "is silent"]
_LONGEST_WAIT_S = 1  # Well before a server would tire of a silent peer.


async def probe_port(host: Host, address: Address, within_s: float) -> PortState:
    """A server waits for a greeting. A forward to a dead port accepts, and hangs up at once."""
    state: PortState = "is silent"
    with trio.move_on_after(min(within_s, _LONGEST_WAIT_S)):
        try:
            connection = await host.connect(address)
        except OSError as error:
            return "refuses" if isinstance(error, ConnectionRefusedError) else state
        state = "listens"
        with closing(connection), suppress(OSError):
            while await connection.receive():
                pass
        return "hangs up"
    return state


def explain_unreachable(address: Address, state: PortState) -> str | None:
    """For a device that its tracker lists: why it may be sound, though it gives no session."""
    if state not in ("refuses", "hangs up"):
        return None
    return (
        f"the tracker lists {address}, but that port {state} before a word is sent; check the "
        "forward or the firewall between here and the device"
    )
