"""Peers that the manual of `rpcstack` says are turned away. Each records whether it was."""

import os
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import ClassVar, Literal

import trio

from harness.drivers.async_driver import HeldSession
from harness.drivers.errors import JobError
from harness.faults.fault import Fault
from harness.faults.scene import Scene
from harness.history.description import Capability
from harness.tvm.description import TRACKER
from harness.tvm.events import FileChanged, Intruded
from harness.tvm.faults.peers import hear_out
from harness.tvm.faults.reach import peers_of, tracker_of
from rpcstack.host.linux.sockets import SocketStream
from rpcstack.protocol.address import Address

OUTSIDE = "127.0.0.9"  # On loopback, and no machine's own address.
_HANDSHAKE_S = 5


class _Intruder(Fault, frozen=True):
    """A peer that tests a promise, and hurts nothing if that is kept."""

    needs: ClassVar[tuple[Capability, ...]] = ("flags", "tracker")

    @classmethod
    def examples(cls) -> Sequence[Fault]:
        return []


class _Caller(_Intruder, frozen=True):
    """An intruder at the port of a device's server, or of its tracker."""

    at: Literal["server", "tracker"]

    def _address(self, scene: Scene) -> Address:
        return scene.device.address if self.at == "server" else peers_of(scene).tracker_address

    def _report(self, scene: Scene, attempt: str, was_refused: bool) -> None:
        subject = scene.device.name if self.at == "server" else TRACKER
        scene.record(Intruded, subject, attempt, was_refused)
        scene.fired(True, f"it {attempt}")


class Outsider(_Caller, frozen=True):
    """A client that does all else right comes from OUTSIDE, which --allow must leave out."""

    needs: ClassVar[tuple[Capability, ...]] = ("flags", "tracker", "processes")

    async def strike(self, scene: Scene) -> None:
        peers, grant = peers_of(scene), await tracker_of(scene).take_grant(scene.device.key)
        with closing(SocketStream(trio.socket.socket())) as stream:
            await stream.socket.bind((OUTSIDE, 0))
            await stream.socket.connect(tuple(self._address(scene)))
            at_server = self.at == "server"
            greeting = peers.greeting(f"client:{grant.match_key}")
            await stream.send(greeting if at_server else peers.tracker_greeting())
            answer = await hear_out(stream, 2 * scene.limits.slack_s)
        is_refused = not peers.is_welcome(answer.data) if at_server else answer.is_closed
        self._report(scene, f"came from {OUTSIDE}, outside --allow", is_refused)
        await tracker_of(scene).hand_back(grant)


class OtherAddress(_Caller, frozen=True):
    """A peer tries the same port at another address of the machine, where none was asked for."""

    needs: ClassVar[tuple[Capability, ...]] = ("flags", "tracker", "processes")

    async def strike(self, scene: Scene) -> None:
        address = Address(OUTSIDE, self._address(scene).port)
        self._report(
            scene, f"connected to {address}", not await peers_of(scene).is_port_open(address)
        )


class Dawdler(_Caller, frozen=True):
    """A peer connects, and lets the time for a handshake run out."""

    async def strike(self, scene: Scene) -> None:
        with closing(await peers_of(scene).connect(self._address(scene))) as connection:
            answer = await hear_out(connection, _HANDSHAKE_S + 2 * scene.limits.slack_s)
        self._report(scene, f"said nothing for over {_HANDSHAKE_S} s", answer.is_closed)


class PastALimit(_Intruder, frozen=True):
    """Messages to the tracker that go past a stated limit. `{n}` in the body counts them."""

    takes_device: ClassVar[bool] = False
    limit: str
    body: str = ""
    times: int = 1
    length: int | None = None

    def __str__(self) -> str:
        return f"past the limit on {self.limit}"

    async def strike(self, scene: Scene) -> None:
        peers = peers_of(scene)
        bodies = [self.body.replace("{n}", str(n)).encode() for n in range(self.times)]
        frames = [peers.tracker_frame(body, self.length or len(body)) for body in bodies]
        with suppress(OSError), closing(await peers.connect_to_tracker()) as connection:
            await connection.send(b"".join(frames))
            answer = await hear_out(connection, 4 * scene.limits.slack_s)
            is_refused = answer.is_closed and peers.is_tracker_refusal(answer.data)
            scene.record(Intruded, TRACKER, f"went {self}", is_refused)
            scene.fired(True, str(answer))


class StrayFile(_Intruder, frozen=True):
    """A client uploads to this absolute path, or removes it if it is there."""

    needs: ClassVar[tuple[Capability, ...]] = ("flags", "tracker", "processes")
    path: str

    async def strike(self, scene: Scene) -> None:
        async def open_session() -> HeldSession:
            session = await scene.driver.open_session(scene.device.key, scene.limits.session_s)
            assert isinstance(session, HeldSession)
            return session

        path = Path(self.path)
        was_there = path.exists()
        with trio.move_on_after(scene.limits.recover_s):
            with closing(await open_session()) as session, suppress(JobError):
                await (session.remove(self.path) if was_there else session.upload(self.path, b"."))
            (await open_session()).close()
            took_effect = path.exists() != was_there
            scene.record(FileChanged, scene.device.name, os.path.realpath(path), took_effect)
            scene.fired(True, "it asked")
