"""One run of a kernel, in each form that a system may want, and its reply."""

import json
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from harness.drivers.errors import JobFailed
from harness.kernels import interpreter


@dataclass(frozen=True)
class KernelCall:
    """A job for a driver to get run. Calling it runs the kernel, and it can be pickled."""

    beat_path: str
    number: int
    seed: int
    program: str

    @property
    def arguments(self) -> tuple[str, int, int, str]:
        """For the interpreter's `run`."""
        return self.beat_path, self.number, self.seed, self.program

    def __call__(self) -> str:
        try:
            return interpreter.run(*self.arguments)
        except Exception as error:
            # Any other was raised into the job by its system, which must get it back as it is.
            if isinstance(error, interpreter.OwnError) or getattr(error, "errno", None):
                raise JobFailed(repr(error)) from None
            raise

    def to_text(self) -> str:
        return json.dumps(self.arguments)

    @classmethod
    def from_text(cls, text: str | bytes) -> "KernelCall":
        return cls(*json.loads(text))

    def write_executable(self) -> Path:
        """A program that runs the kernel and prints its reply, for `read_output`."""
        command = [sys.executable, "-I", "-S", interpreter.__file__, *map(str, self.arguments)]
        path, line = Path(f"{self.beat_path}.sh"), shlex.join(command)
        # A container's first process cannot signal itself, so there the shell keeps that place.
        path.write_text(f"#!/bin/sh\n[ $$ = 1 ] || exec {line}\n{line}\nexit\n")
        path.chmod(0o755)
        return path

    @staticmethod
    def read_output(output: str) -> str | None:
        """The reply among what such a program printed, if any. Raises JobFailed for its error."""
        if interpreter.ERROR_MARK in output:
            raise JobFailed(output.partition(interpreter.ERROR_MARK)[2].partition("\n")[0].strip())
        return output.partition(interpreter.REPLY_MARK)[2].partition("\n")[0] or None


class Measurement(NamedTuple):
    """What a kernel replied."""

    answer: int
    seconds: float
    is_nominal: bool = False  # Any other time is mostly noise, and the tuner is not shown it.

    @classmethod
    def from_reply(cls, reply: str, padding: int = 0) -> "Measurement":
        try:
            answer, seconds, *rest = reply.split(maxsplit=2)
            measurement = cls(int(answer), float(seconds))
        except ValueError:
            raise JobFailed(f"the job's reply was mangled: {reply[:80]!r}") from None
        if (found := sum(map(len, rest))) < padding:
            raise JobFailed(f"the job's reply was cut short, to {found:,} of {padding:,} bytes")
        return measurement
