"""A device behind the system's `adb`."""

import random
import re
from contextlib import suppress
from pathlib import Path

from rpcstack.host.board import BadSetUp, BoardError, Outcome, Unreachable
from rpcstack.host.linux.boards import transport

_FAR_PORTS, _PORTS_TO_TRY = range(20_000, 32_768), 3  # Below those that Linux hands out.
_REFUSALS = {
    "unauthorized": "the phone has not authorised this machine; accept the prompt on its screen",
    "permissions": "this user may not open the phone's USB port; see adb's udev rules",
}


class Adb:
    """One adb shell, and the forwards that go with it."""

    is_local = False
    ports = transport.STOCK_PORTS
    temp_dirs = f"/data/local/tmp {transport.USUAL_TEMP_DIR}"

    def __init__(self, serial: str, private: Path) -> None:
        self._serial = serial
        # adb's server keeps a forward when its maker is killed, so each is noted down here.
        self._notes = private / "forwards"

    async def command_line(self, command: str) -> list[str]:
        state = await self._adb("get-state")
        if state.status and re.fullmatch(r".+:\d+", self._serial):  # It is on the network.
            await transport.run(["adb", "disconnect", self._serial])
            connecting = await transport.run(["adb", "connect", self._serial])  # Always status 0.
            if (state := await self._adb("get-state")).status:
                state = Outcome(state.status, f"{connecting.last_words}\n{state.last_words}")
        if state.status:
            lines = [line for line in state.last_words.splitlines() if not line.startswith("*")]
            raise self.explain("; ".join(lines[:2]))
        await self._remove_forwards()
        return ["adb", "-s", self._serial, "shell", command]

    async def forward(self, port: int) -> int:
        outcome = await self._adb("forward", "tcp:0", f"tcp:{port}")
        if outcome.status or not outcome.last_words.isdecimal():
            raise BoardError(f"adb forward has failed: {outcome.last_words}")
        self._note("forward", int(outcome.last_words), port)
        return int(outcome.last_words)

    async def reverse(self, port: int, far_port: int | None) -> int:
        """`adb reverse` takes no address, and would open the port to the phone's Wi-Fi.

        adbd's own service does take one, but then it cannot choose the port.
        """
        if far_port:
            await self._adb("reverse", "--remove", f"tcp:{far_port}")
        for listens in [far_port] if far_port else random.sample(_FAR_PORTS, _PORTS_TO_TRY):
            service = f"reverse:forward:norebind:tcp:localhost:{listens};tcp:{port}"
            outcome = await self._adb("raw", service)
            if await self._find("reverse", listens, port):  # The service's answer may be lost.
                self._note("reverse", listens, port)
                return listens
        raise BoardError(f"adb's reverse forward has failed: {outcome.last_words}")

    def explain(self, last_words: str) -> OSError:
        for sign, meaning in _REFUSALS.items():
            if sign in last_words:
                return BadSetUp(f"{meaning}: {last_words}")
        return Unreachable(f"no connection to {self._serial}: {last_words or 'adb ended'}")

    async def close(self) -> None:
        with suppress(OSError):
            await self._remove_forwards()

    def _note(self, verb: str, listens: int, leads_to: int) -> None:
        with self._notes.open("a") as notes:
            print(verb, f"tcp:{listens}", f"tcp:{leads_to}", file=notes)

    async def _find(self, verb: str, listens: int, leads_to: int) -> str | None:
        """What adb calls such a forward, which differs between releases."""
        listed = (await self._adb(verb, "--list")).last_words
        found = re.search(rf" (tcp:(?:localhost:)?{listens}) tcp:{leads_to}\b", listed)
        return found[1] if found else None

    async def _remove_forwards(self) -> None:
        """Unless they went when the device did: their ports may be somebody else's by now."""
        if self._notes.exists():
            notes = re.findall(r"(\w+) tcp:(\d+) tcp:(\d+)", self._notes.read_text())
            for verb, listens, leads_to in notes:
                if name := await self._find(verb, int(listens), int(leads_to)):
                    await self._adb(verb, "--remove", name)
            self._notes.unlink()

    async def _adb(self, *arguments: str) -> Outcome:
        return await transport.run(["adb", "-s", self._serial, *arguments])
