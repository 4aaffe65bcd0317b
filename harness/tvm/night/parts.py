"""The entries of a record, oldest first, from all its parts, while it is being written too."""

import codecs
import os
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO

import msgspec

from harness.errors import WrongUse
from rpcstack.protocol import record

_LONGEST_LINE_BYTES = 1 << 16


def is_record(path: Path) -> bool:
    """Of any format. An empty one is none, unless an older part is."""
    for part in record.parts_of(path)[:2]:
        with suppress(OSError), part.open("rb") as file:
            if head := file.read(record.HEAD_BYTES):
                return b'{"event":"header",' in head.replace(b" ", b"")
    return False


class RecordParts:
    """Passes over lines that cannot be read, and counts them."""

    def __init__(self, path: Path) -> None:
        self.bad_lines = 0
        self._path = path.resolve()

    def entries(self) -> Iterator[record.AnyEntry]:
        decode = msgspec.json.Decoder(record.AnyEntry).decode
        with ExitStack() as stack:
            for file in reversed(self._open_all(stack)):
                if file.read(len(codecs.BOM_UTF8)) != codecs.BOM_UTF8:
                    file.seek(0)
                while line := file.readline(_LONGEST_LINE_BYTES):
                    try:
                        entry = decode(line)
                    except (ValueError, RecursionError):
                        # One with no end is still being written.
                        self.bad_lines += line.endswith(b"\n") and not line.isspace()
                        continue
                    if type(entry) is record.Header and entry.format != record.FORMAT:
                        raise WrongUse(
                            f"cannot read the record {file.name}: it has format {entry.format}, "
                            f"and this release reads format {record.FORMAT}"
                        )
                    yield entry

    def _open_all(self, stack: ExitStack) -> list[BinaryIO]:
        """Newest first, so that a rotation meanwhile shows a part twice, and hides none."""
        files: dict[int, BinaryIO] = {}
        for part in record.parts_of(self._path):
            try:
                file = stack.enter_context(part.open("rb"))
            except FileNotFoundError:
                continue
            except OSError as error:
                raise WrongUse(f"cannot read the record {part}: {error.strerror}") from None
            files.setdefault(os.fstat(file.fileno()).st_ino, file)
        return list(files.values())
