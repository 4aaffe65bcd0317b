"""The last hour's reboots of one device, kept on this machine so that they outlast a gateway."""

import os
import time
from pathlib import Path
from typing import Literal

import msgspec
import trio

from rpcstack.host.board import Reboot


class _Content(msgspec.Struct):
    """Its times are the calendar's."""

    format: Literal[1]
    reboots: list[Reboot]


class RebootFile:
    """Its methods raise OSError."""

    def __init__(self, name: str) -> None:
        state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
        self._path = Path(state, "rpcstack", f"{name}.json")

    def read(self) -> list[Reboot]:
        try:
            saved = msgspec.json.decode(self._path.read_bytes(), type=_Content).reboots
        except FileNotFoundError:
            return []
        except ValueError as error:
            raise OSError(f"{self._path} is damaged: {error}") from None
        now = time.time()  # The calendar may have been set back since.
        return [one._replace(at=trio.current_time() - max(0, now - one.at)) for one in saved]

    def write(self, reboots: list[Reboot]) -> None:
        offset = time.time() - trio.current_time()
        content = _Content(1, [one._replace(at=one.at + offset) for one in reboots])
        self._path.parent.mkdir(parents=True, exist_ok=True)
        (draft := self._path.with_suffix(".new")).write_bytes(msgspec.json.encode(content))
        draft.replace(self._path)
