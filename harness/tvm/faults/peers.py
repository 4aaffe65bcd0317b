"""Odd peers. Whatever one sends, or fails to send, may cost only itself."""

from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from typing import ClassVar, NamedTuple

import trio

from harness.drivers.errors import JobError
from harness.faults.fault import Fault
from harness.faults.scene import Scene
from harness.history.description import Capability
from harness.tvm.description import TRACKER
from harness.tvm.events import Intruded
from harness.tvm.faults.reach import peers_of, tracker_of
from rpcstack.host import Stream

_FLOOD_BYTES = 48 << 20  # More than the buffers of two sockets hold.


class _PeerFault(Fault, frozen=True):
    """A fault at the port of a server or a tracker."""

    needs: ClassVar[tuple[Capability, ...]] = ("start", "tracker")


class SilentPeer(_PeerFault, frozen=True):
    """Peers connect to a server and say nothing."""

    count: int = 1

    @classmethod
    def examples(cls) -> Sequence[Fault]:
        return [cls(70)]  # More than our server lets shake hands at once.

    async def strike(self, scene: Scene) -> None:
        with ExitStack() as peers:
            with suppress(OSError), trio.move_on_after(scene.limits.slack_s * 2):
                for number in range(1, self.count + 1):
                    peers.enter_context(
                        closing(await peers_of(scene).connect(scene.device.address))
                    )
                    scene.fired(True, f"held {number} connections")
            await scene.hold()


class PortMonitor(_PeerFault, frozen=True):
    """A peer connects to a server and closes."""

    async def strike(self, scene: Scene) -> None:
        scene.fired(
            await peers_of(scene).is_port_open(scene.device.address), "connected and closed"
        )


class BadGreeting(_PeerFault, frozen=True):
    """A session handshake with this text. `{key}` stands for a match key really granted."""

    needs: ClassVar[tuple[Capability, ...]] = ("start", "sessions")
    text: str

    @classmethod
    def examples(cls) -> Sequence[Fault]:
        return [cls("client:{key} -timeout=abc")]

    async def strike(self, scene: Scene) -> None:
        text = self.text
        with suppress(OSError, JobError), trio.move_on_after(scene.limits.recover_s):
            if "{key}" in text:
                grant = await tracker_of(scene).take_grant(scene.device.key)
                text = text.replace("{key}", grant.match_key)
            with closing(await peers_of(scene).connect(scene.device.address)) as connection:
                await connection.send(peers_of(scene).greeting(text))
                answer = await hear_out(connection, scene.limits.slack_s)
                scene.fired(True, str(answer))
                if text == self.text:  # It holds no key.
                    is_refused = not peers_of(scene).is_welcome(answer.data)
                    scene.record(Intruded, scene.device.name, f"greeted with {text!r}", is_refused)


class BadFrame(_PeerFault, frozen=True):
    """A tracker message with this body, behind its true length or the one given."""

    takes_device: ClassVar[bool] = False
    body: str = ""
    length: int | None = None
    is_filled: bool = False  # It goes on sending that body, which the tracker must not hoard.

    @classmethod
    def examples(cls) -> Sequence[Fault]:
        return [cls("[3, oops")]

    async def strike(self, scene: Scene) -> None:
        body = self.body.encode()
        length = len(body) if self.length is None else self.length
        with suppress(OSError), closing(await peers_of(scene).connect_to_tracker()) as connection:
            await connection.send(peers_of(scene).tracker_frame(body, length))
            if self.is_filled:
                has_taken_it = await _flood(connection, scene.limits.recover_s)
                attempt = f"sent {_FLOOD_BYTES >> 20} MiB of one message"
                scene.record(Intruded, TRACKER, attempt, not has_taken_it)
            scene.fired(True, str(await hear_out(connection, scene.limits.slack_s)))


async def _flood(stream: Stream, within_s: float) -> bool:
    """Whether all of it was taken."""
    with suppress(OSError), trio.move_on_after(within_s):
        for _ in range(_FLOOD_BYTES >> 20):
            await stream.send(b" " * (1 << 20))
        return True
    return False


class Answer(NamedTuple):
    """All that an odd peer heard."""

    data: bytes
    is_closed: bool

    def __str__(self) -> str:
        return (
            f"it was sent, and the connection {'was closed' if self.is_closed else 'stayed open'}"
        )


async def hear_out(stream: Stream, within_s: float) -> Answer:
    data = b""
    with trio.move_on_after(within_s) as wait, suppress(OSError):
        while piece := await stream.receive():
            data += piece
    return Answer(data, not wait.cancelled_caught)
