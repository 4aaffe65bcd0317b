"""The standard library's `subprocess.run`, with its `timeout` as the limit."""

import subprocess
from dataclasses import dataclass

from harness.drivers.call import KernelCall
from harness.drivers.command import from_shell
from harness.drivers.driver import Driver
from harness.drivers.errors import TimedOut, WorkerEnded
from harness.history.remarks import read_remarks
from harness.targets.system import System

_PID_NAMESPACE = "unshare", "--map-current-user", "--pid", "--fork", "--kill-child"


class SubprocessDriver(Driver):
    """Runs each job as a program, and captures its output."""

    @dataclass
    class Settings:
        """Its [job] table."""

        pid_namespace: bool = False

    @classmethod
    def describe(cls, settings: Settings) -> System:
        return System(remarks=read_remarks(__file__))

    def run(self, job: KernelCall, limit_s: float) -> str:
        wrapper = _PID_NAMESPACE if self.setup.settings.pid_namespace else ()
        try:
            ran = subprocess.run(
                [*wrapper, job.write_executable()], capture_output=True, text=True, timeout=limit_s
            )
        except subprocess.TimeoutExpired:
            raise TimedOut(code="TimeoutExpired") from None
        if (reply := job.read_output(ran.stdout)) and not ran.returncode:
            return reply
        raise WorkerEnded(from_shell(ran.returncode), ran.stderr.strip())
