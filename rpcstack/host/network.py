"""What both daemons, and the client, do with any host's sockets."""

import errno
import ipaddress
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress

from rpcstack.events import Listening
from rpcstack.host import CannotStart, Host, Listener, Stream
from rpcstack.protocol import handshake
from rpcstack.protocol.address import Address


async def listen_in_range(
    host: Host, daemon: str, names: Sequence[str], ports: range, device: str | None = None
) -> list[Listener]:
    """Listen at each name, on the first port that is free at all, and say who can reach it."""
    for port in ports:
        with ExitStack() as undo:
            listeners = []
            try:
                for name in names:
                    listeners.append(await host.listen(Address(name, port)))
                    undo.callback(listeners[-1].close)
            except OSError as error:
                if error.errno == errno.EADDRINUSE:
                    continue
                # A negative code is the resolver's.
                may_pass = error.errno == errno.EADDRNOTAVAIL or (error.errno or 0) < 0
                problem = f"cannot listen on {Address(name, port)}: {reason(error)}"
                raise CannotStart(problem, may_pass=may_pass) from None
            undo.pop_all()
        for listener in listeners:
            host.log(Listening(daemon, str(listener.address), _reach(listener.address)), device)
        return listeners
    raise CannotStart(
        f"every port from {ports.start} to {ports.stop - 1} on {' or '.join(names)} is in use; "
        "free one, or choose others with --port and --port-end"
    )


async def own_address(host: Host, name: str) -> str | None:
    """The one address of this machine that a name stands for, if it does."""
    with suppress(OSError), closing(await host.listen(Address(name, 0))) as probe:
        if not ipaddress.ip_address(probe.address.host).is_unspecified:
            return probe.address.host
    return None


def _reach(address: Address) -> str:
    ip = ipaddress.ip_address(address.host)
    if ip.is_loopback:
        return "this machine only (--host widens it)"
    networks = "every network of this machine" if ip.is_unspecified else "that network"
    return f"open to {networks}, and whoever gets a session runs code on the device"


def reason(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)


async def receive_exactly(stream: Stream, length: int) -> bytes:
    """Read no byte more than asked: what follows may be for a worker."""
    data = b""
    while len(data) < length:
        chunk = await stream.receive(length - len(data))
        if not chunk:
            raise ConnectionResetError(errno.ECONNRESET, "the connection was closed")
        data += chunk
    return data


async def receive_greeting(stream: Stream) -> handshake.Greeting:
    """Read what follows the code of a handshake."""
    length = handshake.decode_length(await receive_exactly(stream, 4))
    return handshake.decode(await receive_exactly(stream, length))
