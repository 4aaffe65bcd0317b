"""The interpreter, as a file that a server can load."""

import io
import subprocess
import tarfile
import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

from harness.errors import WrongUse
from harness.kernels import interpreter

_SOURCE = Path(__file__).with_name("native") / "interpreter.c"


class Artifact(NamedTuple):
    """A file to upload."""

    name: str
    data: bytes


@cache
def python_artifact() -> Artifact:
    return Artifact("kernel.py", Path(interpreter.__file__).read_bytes())


@cache
def native_artifact(compiler: tuple[str, ...]) -> Artifact:
    return Artifact("kernel.so", _compile(compiler, "-shared", str(_SOURCE), "-ldl"))


@cache
def unlinked_artifact(compiler: tuple[str, ...]) -> Artifact:
    """In the form that MetaSchedule sends by default, which the device must link."""
    code, packed = _compile(compiler, "-c", str(_SOURCE)), io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        member = tarfile.TarInfo("unlinked.o")
        member.size = len(code)
        archive.addfile(member, io.BytesIO(code))
    return Artifact("unlinked.tar", packed.getvalue())


def _compile(compiler: tuple[str, ...], *arguments: str) -> bytes:
    with tempfile.TemporaryDirectory(prefix="rpcharness-") as folder:
        output = Path(folder, "kernel")
        command = [*compiler, "-fPIC", "-O1", "-o", str(output), *arguments]
        try:
            built = subprocess.run(command, capture_output=True, text=True, errors="replace")
        except OSError as error:
            raise WrongUse(f"cannot run the compiler {compiler[0]}: {error.strerror}") from None
        if built.returncode or not output.exists():
            raise WrongUse(f"{compiler[0]} cannot build the native kernels: {built.stderr.strip()}")
        return output.read_bytes()
