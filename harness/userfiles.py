"""Reading the versioned files that users write or keep, and never writing over one of theirs."""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Literal, TypeVar

import msgspec

from harness.errors import WrongUse

T = TypeVar("T")

_HEAD_BYTES = 1024


def read_text(path: Path, kind: str) -> str:
    """`kind` names the file in errors."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        problem = str(error.strerror)
    except UnicodeDecodeError:
        problem = "it is not UTF-8 text; save it as UTF-8"
    raise WrongUse(f"cannot read the {kind} {path}: {problem}")


def read_versioned(
    path: Path,
    syntax: Literal["toml", "json"],
    shape: type[T],
    kind: str,
    version: int,
    convert: Callable[[object, type[T]], T] = msgspec.convert,
    older: Mapping[int, Callable[[object], T]] | None = None,
) -> T:
    """The file's `format` key holds its version. `older` migrates each earlier one."""
    decode = msgspec.toml.decode if syntax == "toml" else msgspec.json.decode
    try:
        fields = decode(read_text(path, kind))
        found = fields.get("format") if isinstance(fields, dict) else None
        if type(found) is not int:
            if syntax == "toml":
                raise ValueError(f"it must begin with the line format = {version}")
            raise ValueError(f"it needs a whole number under the key format, such as {version}")
        if older and found in older:
            return older[found](fields)
        if found != version:
            raise ValueError(f"it has format {found}, and this release reads format {version}")
        return convert(fields, shape)
    except (ValueError, RecursionError) as error:
        problem = str(error).replace("`$.", "`")
        if syntax == "json" and problem.startswith("Object ") and " - at " not in problem:
            problem += "; it may be another kind of file"
    raise WrongUse(f"cannot read the {kind} {path}: {problem}")


def vet_output(path: Path, signature: bytes, kind: str) -> None:
    """Refuse a file that is there and does not begin as `kind` does, or that cannot be written."""
    try:
        if not path.exists():
            nearest = next(folder for folder in path.resolve().parents if folder.exists())
            if not nearest.is_dir() or not os.access(nearest, os.W_OK):
                raise WrongUse(f"cannot write {path}: {nearest} is not a writable folder")
        if not path.is_file() and not path.is_dir():  # A pipe, say, has nothing to lose.
            return
        with path.open("r+b") as file:
            head = file.read(_HEAD_BYTES)
    except OSError as error:
        raise WrongUse(f"cannot write {path}: {error.strerror}") from None
    if head and not re.match(signature, head):
        raise WrongUse(
            f"{path} is not {kind} of rpcharness's, and would be replaced; move it, or name "
            "another place"
        )
