"""gunicorn, with --timeout as its limit."""

import os
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException

import gunicorn  # noqa: F401  So that its absence is found before anything starts.

from harness.drivers.call import KernelCall
from harness.drivers.driver import Driver
from harness.drivers.errors import JobFailed, JobLost, TimedOut
from harness.drivers.systems import gunicorn as application
from harness.history.description import Seconds
from harness.history.remarks import read_remarks
from harness.systems import Count, python_module, within
from harness.targets.commands import literal
from harness.targets.system import System


class GunicornDriver(Driver):
    """Posts each job on a connection of its own."""

    @dataclass
    class Settings:
        """Its [job] table. What is left out is up to gunicorn, or to a config file."""

        worker_class: str | None = None
        workers: Count | None = None
        threads: Count | None = None
        arguments: tuple[str, ...] = ()
        give_up_s: Seconds | None = None  # After the limit, for the whole call.

    @classmethod
    def describe(cls, settings: Settings) -> System:
        for word in settings.arguments:
            if word.startswith(("-b", "--bi", "-t", "--ti")):
                raise ValueError(
                    f"job.arguments has {word}, but the target chooses the address, and the "
                    "timeout is limits.session_s"
                )
        stated = {
            "config": os.devnull,  # Or it would obey any gunicorn.conf.py in this folder.
            "worker-class": settings.worker_class,
            "workers": settings.workers,
            "threads": settings.threads,
        }
        flags = [f"--{name}={value}" for name, value in stated.items() if value]
        return System(
            server=(
                *(*python_module("gunicorn"), *map(literal, (*flags, *settings.arguments))),
                *("--bind={host}:{port}", "--timeout={limit}", f"{application.__name__}:app"),
            ),
            has_one_limit=True,
            takes_whole_seconds=True,
            limit_counts_from="start",
            is_sealed=True,
            # It looks once a second, and sends SIGKILL a look later than SIGABRT.
            limits={"session_s": 3, "grace_s": 3, "recover_s": 5},
            question="Safe from a request that hangs or crashes?",
            remarks=read_remarks(__file__),
        )

    def run(self, job: KernelCall, limit_s: float) -> str:
        return within(limit_s, self.setup.settings.give_up_s, partial(self._post, job))

    def _post(self, job: KernelCall) -> str:
        try:
            with closing(HTTPConnection(self.setup.host, self.setup.port)) as connection:
                connection.request("POST", "/", job.to_text())
                response = connection.getresponse()
                text = response.read().decode(errors="replace")
        except (OSError, HTTPException) as error:
            code = "connection closed" if isinstance(error, OSError) else "garbled reply"
            raise JobLost(error, code=code) from None
        status = f"{response.status} {response.reason}"
        if response.status == application.JOB_FAILED:
            raise JobFailed(text)
        if response.status == HTTPStatus.GATEWAY_TIMEOUT:
            raise TimedOut(status, code=f"HTTP {response.status}")
        if response.status != HTTPStatus.OK:
            raise JobLost(status, code=f"HTTP {response.status}")
        return text
