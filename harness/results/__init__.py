"""What a run leaves behind: a versioned JSON file, from which every report is made."""

import os
import platform
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from harness.results import format1
from harness.results.result import Result as Result
from harness.userfiles import read_versioned

FORMAT = 2
FILE_NAME = "results.json"

_PACKAGES = ("rpc-watchdog-harness", "trio", "pytest", "hypothesis")


class Run(Struct):
    """One invocation, on one machine."""

    format: int
    began: str
    seed: int
    versions: dict[str, str]
    machine: str
    load: list[float]  # The load average as it began, and as it was saved.
    results: list[Result] = []
    finished: bool = False

    @classmethod
    def begin(cls, seed: int, packages: Iterable[str] = ()) -> "Run":
        """It notes the versions of these packages too."""
        versions = {"python": platform.python_version()}
        for package in *_PACKAGES, *packages:
            with suppress(metadata.PackageNotFoundError):
                versions[package] = metadata.version(package)
        machine = f"{platform.system()} {platform.release()} {platform.machine()}"
        began = datetime.now(UTC).isoformat(timespec="seconds")
        return cls(FORMAT, began, seed, versions, f"{machine}, {os.cpu_count()} cores", [_load()])

    @property
    def has_judged(self) -> bool:
        return any(result.skipped is None for result in self.results)

    @classmethod
    def read(cls, path: Path) -> "Run":
        return read_versioned(path, "json", cls, "results file", FORMAT, older={1: _from_format_1})

    def save(self, folder: Path) -> None:
        self.load[1:] = [_load()]
        folder.mkdir(parents=True, exist_ok=True)
        draft = folder / f".{FILE_NAME}.{os.getpid()}"
        draft.write_bytes(msgspec.json.encode(self))
        draft.replace(folder / FILE_NAME)


class _OldRun(Run):
    """A run of format 1."""

    results: list[format1.OldResult] = []  # type: ignore[assignment]


def _from_format_1(fields: object) -> Run:
    old = msgspec.convert(fields, _OldRun)
    news: dict[str, Any] = {"format": FORMAT, "results": format1.migrate(old.results)}
    return Run(**msgspec.structs.asdict(old) | news)


def _load() -> float:
    return round(os.getloadavg()[0], 2)
