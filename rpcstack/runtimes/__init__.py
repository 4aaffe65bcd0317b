"""What answers a session's packets and runs its kernels."""

import ctypes
import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Literal, Protocol

from msgspec import Struct

from rpcstack.runtimes.files import WorkFolder


class Channel(Protocol):
    """A blocking connection to the client."""

    def receive(self, max_bytes: int) -> bytes: ...

    def send(self, data: bytes) -> int: ...


# Serves one session in a work folder, and returns when the client leaves.
Runtime = Callable[[Channel, WorkFolder], None]


class RuntimeSettings(Struct, frozen=True):
    """Which runtime serves a job, and how it is set up."""

    name: Literal["python", "tvm"]
    libraries: tuple[str, ...] = ()
    fork: bool = True
    keep_dir: str | None = None

    def work_folder(self, root: Path) -> WorkFolder:
        return WorkFolder(root, Path(self.keep_dir).resolve() if self.keep_dir else None)

    def load(self) -> Runtime:
        runtime: Runtime = importlib.import_module(f"{__name__}.{self.name}").load()
        return runtime

    def load_libraries(self) -> str | None:
        """Load them for good, or say why not."""
        for library in self.libraries:
            try:
                ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
            except OSError as error:
                return f"--load-library: {error}"
        return None
