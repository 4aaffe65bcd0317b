"""Drivers for well-known systems. Beside each, a TOML file holds the advice for its violations."""

import tomllib
from pathlib import Path
from typing import Annotated

import msgspec

from harness.history.remarks import Remark

Count = Annotated[int, msgspec.Meta(ge=1, le=64)]  # Of workers or threads.
Retries = Annotated[int, msgspec.Meta(ge=0, le=100)]


def read_remarks(driver_file: str) -> tuple[Remark, ...]:
    table = tomllib.loads(Path(driver_file).with_suffix(".toml").read_text(encoding="utf-8"))
    return msgspec.convert(table["remark"], tuple[Remark, ...])


def python_module(name: str) -> tuple[str, ...]:
    """Like `-m`, for a server that looks first in its folder, which may have another `harness`."""
    program = f"import harness, runpy; runpy.run_module('{name}', None, '__main__', True)"
    return "{python}", "-P", "-c", program
