"""The device file: a public, versioned format, which docs/gateway.md describes."""

import re
import tomllib
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct

from rpcstack.commands import Command, vet_placeholders
from rpcstack.host.board import Location
from rpcstack.protocol import limits
from rpcstack.protocol.tracker import Port
from rpcstack.shapes import convert

FORMAT = 1

_NAME_CHARACTERS = 100
_HERE = ("name", "key")
_THERE = (*_HERE, "work_dir")
_PLACEHOLDERS = {
    "command": (*_THERE, "port", "port_end", "tracker", "tracker_host", "tracker_port"),
    "stop": _THERE,
    "health": _THERE,
    "reboot": _HERE,
    "power_cycle": _HERE,
}


class Device(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """One [[device]] table. An empty list stands for no command, and so undoes a default."""

    name: str
    key: str
    command: Command
    ssh: str | None = None
    adb: str | None = None
    stop: tuple[str, ...] = ()
    health: tuple[str, ...] = ()
    reboot: tuple[str, ...] = ()
    power_cycle: tuple[str, ...] = ()
    environment: dict[str, str | int] = {}
    port: Port | None = None
    tracker_port: Port | None = None
    temp_dir: str | None = None
    boot_s: Annotated[float, Meta(gt=0, le=3600)] = 120
    reboots_per_hour: Annotated[int, Meta(ge=1, le=3600)] | None = None

    def __post_init__(self) -> None:
        if self.ssh is not None and self.adb is not None:
            raise ValueError("it has both ssh and adb; keep one")
        if self.reboot and not (self.ssh or self.adb):
            raise ValueError(
                "it has reboot but neither ssh nor adb, so this machine would be rebooted"
            )
        for field in "name", "key", "ssh", "adb", "temp_dir":
            text = getattr(self, field)
            if text is not None and not (text and text.isprintable() and text == text.strip()):
                raise ValueError(f"its {field} is empty, unprintable, or has a space at one end")
        if (self.ssh or "").startswith("-") or " " in (self.ssh or ""):
            raise ValueError(
                "its ssh must be one destination, such as pi@pi-1.lab or ssh://pi@pi-1.lab:2222; "
                "options go in ~/.ssh/config"
            )
        if len(self.name) > _NAME_CHARACTERS or len(self.key.encode()) > limits.KEY_BYTES:
            raise ValueError(
                f"a name has at most {_NAME_CHARACTERS} characters, "
                f"and a key {limits.KEY_BYTES} bytes"
            )
        for name, value in self.environment.items():
            is_variable = re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name)
            if not is_variable or name == "RPCSTACK_MARK" or "\0" in str(value):
                raise ValueError(f"its environment cannot set {name!r}")
        for field, known in _PLACEHOLDERS.items():
            command = getattr(self, field)
            vet_placeholders(f"its {field}", command, known)
            if command and (not command[0] or command[0].startswith("-")):
                raise ValueError(f"its {field} does not begin with a program")

    def location(self, folder: Path) -> Location:
        variables = {name: str(value) for name, value in self.environment.items()}
        return Location(self.name, self.ssh, self.adb, self.temp_dir, variables, str(folder))


class _DeviceFile(Struct, forbid_unknown_fields=True):
    """What a device file holds, before its defaults are applied."""

    format: int
    defaults: dict[str, Any] = {}
    device: list[dict[str, Any]] = []


def read_devices(path: Path) -> list[Device]:
    """A ValueError says what is wrong with the file."""
    try:
        fields = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        if type(found := fields.get("format")) is not int:
            raise ValueError(f"it must begin with the line format = {FORMAT}")
        if found != FORMAT:
            raise ValueError(f"it has format {found}, and this release reads format {FORMAT}")
        if isinstance(fields.get("device"), dict):
            raise ValueError("write [[device]], with two brackets")
        file = convert(fields, _DeviceFile)
        devices = [_convert(file.defaults | table, n) for n, table in enumerate(file.device, 1)]
        _vet_together(devices)
        return devices
    except OSError as error:
        problem = error.strerror
    except UnicodeDecodeError:
        problem = "it is not UTF-8 text; save it as UTF-8"
    except (ValueError, RecursionError) as error:
        problem = str(error)
    raise ValueError(f"cannot use the device file {path}: {problem}")


def _convert(table: dict[str, Any], number: int) -> Device:
    try:
        return convert(table, Device)
    except ValueError as error:
        raise ValueError(f"device {table.get('name', number)!r}: {error}") from None


def _vet_together(devices: list[Device]) -> None:
    if not devices:
        raise ValueError("it has no [[device]]")
    name, count = Counter(device.name for device in devices).most_common(1)[0]
    if count > 1:
        raise ValueError(f"{count} devices have the name {name!r}")
    owners: dict[object, str] = {}
    for device in devices:
        owner = owners.setdefault((device.ssh, device.adb, device.tracker_port), device.name)
        if device.tracker_port and owner != device.name:
            raise ValueError(f"{owner!r} and {device.name!r} have one tracker_port on one machine")
