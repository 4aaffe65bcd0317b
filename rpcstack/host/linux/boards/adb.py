"""A device behind the system's `adb`."""

import re
from contextlib import suppress
from pathlib import Path

from rpcstack.host.board import BadSetUp, BoardError, Outcome, Unreachable
from rpcstack.host.linux.boards import transport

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
        return await self._add("forward", 0, port)

    async def reverse(self, port: int, far_port: int | None) -> int:
        return await self._add("reverse", far_port or 0, port)

    def explain(self, last_words: str) -> OSError:
        for sign, meaning in _REFUSALS.items():
            if sign in last_words:
                return BadSetUp(f"{meaning}: {last_words}")
        return Unreachable(f"no connection to {self._serial}: {last_words or 'adb ended'}")

    async def close(self) -> None:
        with suppress(OSError):
            await self._remove_forwards()

    async def _add(self, verb: str, listens: int, leads_to: int) -> int:
        outcome = await self._adb(verb, f"tcp:{listens}", f"tcp:{leads_to}")
        if outcome.status or not (listens or outcome.last_words.isdecimal()):
            raise BoardError(f"adb {verb} has failed: {outcome.last_words}")
        listens = listens or int(outcome.last_words)
        with self._notes.open("a") as notes:
            print(verb, f"tcp:{listens}", f"tcp:{leads_to}", file=notes)
        return listens

    async def _remove_forwards(self) -> None:
        """Unless they went when the device did: their ports may be somebody else's by now."""
        if self._notes.exists():
            for note in self._notes.read_text().splitlines():
                verb, *ports = note.split()
                listed = (await self._adb(verb, "--list")).last_words.splitlines()
                if any(line.split()[1:] == ports for line in listed):
                    await self._adb(verb, "--remove", *ports[:1])
            self._notes.unlink()

    async def _adb(self, *arguments: str) -> Outcome:
        return await transport.run(["adb", "-s", self._serial, *arguments])
