"""The interpreter, as a file that a server can load."""

import subprocess
import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

from harness.errors import WrongUse

_HERE = Path(__file__).parent


class Artifact(NamedTuple):
    """A file to upload."""

    name: str
    data: bytes


@cache
def python_artifact() -> Artifact:
    return Artifact("kernel.py", (_HERE / "interpreter.py").read_bytes())


@cache
def native_artifact(compiler: tuple[str, ...]) -> Artifact:
    with tempfile.TemporaryDirectory(prefix="rpcharness-") as folder:
        library = Path(folder, "kernel.so")
        source = _HERE / "interpreter.c"
        command = [*compiler, "-shared", "-fPIC", "-O1", "-o", str(library), str(source), "-ldl"]
        try:
            built = subprocess.run(command, capture_output=True, text=True, errors="replace")
        except OSError as error:
            raise WrongUse(f"cannot run the compiler {compiler[0]}: {error.strerror}") from None
        if built.returncode or not library.exists():
            raise WrongUse(f"{compiler[0]} cannot build the native kernels: {built.stderr.strip()}")
        return Artifact(library.name, library.read_bytes())
