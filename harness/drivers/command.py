"""A system in any language, reached through a command that runs an executable under a limit."""

import signal
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from harness.drivers.call import KernelCall
from harness.drivers.capture import Capture
from harness.drivers.driver import Driver
from harness.drivers.errors import TimedOut, WorkerEnded
from harness.targets.commands import fill, vet_placeholders, vet_program
from rpcstack.commands import Command

_PLACEHOLDERS = ("job", "limit", "host", "port")
_SIGNALLED = 128  # A shell reports a signal as this much more than its number.


class CommandDriver(Driver):
    """Runs the user's command once for each job, and reads its output and its status."""

    @dataclass
    class Settings:
        """Its [job] table."""

        command: Command
        timeout_statuses: tuple[Annotated[int, Meta(ge=0, le=255)], ...] = (124, 137)

        def __post_init__(self) -> None:
            if "job" not in vet_placeholders("job.command", self.command, _PLACEHOLDERS):
                raise ValueError("job.command has no {job}, so it would run no job")
            if program := fill(self.command, **dict.fromkeys(_PLACEHOLDERS, ""))[0]:
                vet_program("job.command", program, Path.cwd())

    def run(self, job: KernelCall, limit_s: float) -> str:
        host, port, settings = self.setup
        values = {"job": job.write_executable(), "limit": f"{limit_s:g}"}
        began = time.monotonic()
        status, output, complaint = _run(fill(settings.command, host=host, port=port, **values))
        is_late = time.monotonic() - began >= limit_s
        if (reply := job.read_output(output)) and not status:
            return reply
        message = f"the command ended with status {status}{'' if reply else ' and no reply'}"
        message += f", saying: {complaint}" if complaint else ""
        if is_late and status in settings.timeout_statuses:
            raise TimedOut(message)
        raise WorkerEnded(from_shell(status), message)


def from_shell(status: int) -> int:
    """An exit code, or minus the signal that a shell's status stands for."""
    return _SIGNALLED - status if 0 < status - _SIGNALLED < signal.NSIG else status


def _run(arguments: list[str]) -> tuple[int, str, str]:
    """Its status as a shell reports it, its output, and the last line of its errors."""
    output, errors = Capture(), Capture()
    try:
        # In a session of its own, because it may signal its whole process group.
        code = subprocess.call(
            arguments, stdout=output.sink, stderr=errors.sink, start_new_session=True
        )
    finally:
        printed, complaints = output.finish(), errors.finish()
    status = code if code >= 0 else _SIGNALLED - code
    return status, printed, complaints.strip().rpartition("\n")[2][:200]
