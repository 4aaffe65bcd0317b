"""A local Ray cluster. Its limit is `ray.get(timeout)`, and then `ray.cancel(force=True)`."""

import os
import secrets
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import ray
from msgspec import Meta
from ray import exceptions

from harness.drivers.call import KernelCall
from harness.drivers.driver import Driver, Setup
from harness.drivers.errors import JobFailed, JobLost, TimedOut
from harness.history.remarks import read_remarks
from harness.systems import Count, Retries
from harness.targets.commands import literal
from harness.targets.system import System

_SMALL_STORE_BYTES = 100 << 20  # By default it takes 30% of the machine's memory.


def _run_job(job: KernelCall) -> str:
    return job()


class RayDriver(Driver):
    """Runs each job as a task, and cancels one that is late."""

    @dataclass
    class Settings:
        """Its [job] table."""

        cpus: Count = 2
        retries: Retries = 3  # Ray's own default.
        force: bool = True
        max_calls: Annotated[int, Meta(ge=0)] = 0  # Tasks for each worker. 0 is any number.
        arguments: tuple[str, ...] = ()

    @classmethod
    def describe(cls, settings: Settings) -> System:
        return System(
            server=(
                *("{python}", "-P", "-m", "ray.scripts.scripts", "start", "--head", "--block"),
                # It tells clusters apart by this port, among all processes of the machine.
                *("--port={port}", "--min-worker-port=11000", "--max-worker-port=11999"),
                *(f"--num-cpus={settings.cpus}", "--include-dashboard=false"),
                f"--object-store-memory={_SMALL_STORE_BYTES}",
                *map(literal, settings.arguments),
            ),
            environment={
                "RAY_TMPDIR": "{home}",  # Its logs grow with each worker, which is no leak.
                # It would keep each worker's logs open, up to 200, which would look like a leak.
                "RAY_LOG_MONITOR_MAX_OPEN_FILES": "1",
                "RAY_AUTH_TOKEN": secrets.token_hex(),
                "RAY_USAGE_STATS_ENABLED": "0",
            },
            is_sealed=True,
            has_own_network=True,
            # A limit includes the start of a worker, and for a crash, of one for each retry. A
            # worker that does not obey a cancel is killed 5 s later.
            limits={"session_s": 6, "grace_s": 7, "slack_s": 2, "recover_s": 30, "start_s": 120},
            question="Safe from a task that hangs or crashes?",
            remarks=read_remarks(__file__),
        )

    def __init__(self, setup: Setup) -> None:
        settings = setup.settings
        self._force = settings.force
        self._task = ray.remote(max_retries=settings.retries, max_calls=settings.max_calls)(
            _run_job
        )
        os.chdir(Path.home())  # Its workers import from this folder first, so it must be ours.
        ray.init(f"{setup.host}:{setup.port}")

    def run(self, job: KernelCall, limit_s: float) -> str:
        reference = self._task.remote(job)
        try:
            return str(ray.get(reference, timeout=limit_s))
        except exceptions.GetTimeoutError as error:
            ray.cancel(reference, force=self._force)
            raise TimedOut(error, code="GetTimeoutError") from None
        except exceptions.RayTaskError as error:
            raise JobFailed(error.cause) from None
        except exceptions.RayError as error:
            raise JobLost(error, code=type(error).__name__) from None
