"""Celery on a Redis of its own, with time_limit as its limit."""

import json
import re
import shutil
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import redis
from celery import exceptions

from harness.drivers.call import KernelCall
from harness.drivers.driver import Driver
from harness.drivers.errors import JobLost, TimedOut, WorkerEnded
from harness.drivers.systems import celery as application
from harness.history.description import Seconds
from harness.history.remarks import Race, read_remarks
from harness.systems import Count, Retries, python_module, within
from harness.targets.commands import literal
from harness.targets.system import System

# These outrank any setting, so none can lead to another broker.
_URLS = ("BROKER_URL", "BROKER_READ_URL", "BROKER_WRITE_URL", "RESULT_BACKEND")
# RuntimeError is what it raises when it gives up on Redis.
_LOSSES = exceptions.CeleryError, exceptions.OperationalError, redis.RedisError, RuntimeError


class CeleryDriver(Driver):
    """Sends each job as a task, and waits for its result."""

    @dataclass
    class Settings:
        """Its [job] table."""

        pool: str = "prefork"
        concurrency: Count = 2
        hard_limit_after_s: Seconds | None = None  # If set, the limit itself is the soft one.
        wait_s: Seconds | None = None  # After the limit, until `get` gives up.
        give_up_s: Seconds | None = None  # Likewise for the whole call, with sending the task.
        acks_late: bool = False
        retries: Retries = 0
        config: dict[str, Any] = field(default_factory=dict)
        arguments: tuple[str, ...] = ()

    @classmethod
    def describe(cls, settings: Settings) -> System:
        if not shutil.which("redis-server"):
            raise ValueError(
                "it needs redis-server on PATH; install Redis, or Debian's redis-server"
            )
        for word in *settings.config, *settings.arguments:
            if re.search("time.limit", word, re.IGNORECASE):  # Each task's own would outrank it.
                raise ValueError(f"[job] has {word}, but the time limit is limits.session_s")
        config = {"worker_concurrency": settings.concurrency, "task_acks_late": settings.acks_late}
        return System(
            server=(
                *(*python_module("celery"), f"--app={application.__name__}", "worker"),
                *map(literal, (f"--pool={settings.pool}", *settings.arguments)),
            ),
            broker=("redis-server", "--bind", "{host}", "--port", "{port}", "--dir", "{home}"),
            environment={f"CELERY_{name}": "redis://{host}:{port}" for name in _URLS}
            | {application.CONFIG_VARIABLE: literal(json.dumps(config | settings.config))},
            limit_counts_from="start",
            is_sealed=True,
            limits={"grace_s": 2 + (settings.hard_limit_after_s or 0), "recover_s": 10},
            # The pool may miss a child's end until its next look, up to 5 s later.
            race=Race(("WorkerLostError", "TimeLimitExceeded"), under_s=6),
            question="Safe from a task that hangs or crashes?",
            remarks=read_remarks(__file__),
        )

    def run(self, job: KernelCall, limit_s: float) -> str:
        return within(limit_s, self.setup.settings.give_up_s, partial(self._call, job, limit_s))

    def _call(self, job: KernelCall, limit_s: float) -> str:
        settings: CeleryDriver.Settings = self.setup.settings
        limits = {"time_limit": limit_s + (settings.hard_limit_after_s or 0)}
        if settings.hard_limit_after_s:
            limits["soft_time_limit"] = limit_s
        try:
            result = application.task.apply_async((job.to_text(), settings.retries), **limits)
            return str(result.get(settings.wait_s and limit_s + settings.wait_s))
        except (
            exceptions.TimeLimitExceeded,
            exceptions.SoftTimeLimitExceeded,
            exceptions.TimeoutError,
        ) as error:
            raise TimedOut(repr(error), code=type(error).__name__) from None
        except exceptions.WorkerLostError as error:
            if not (how := re.search(r"(signal|exitcode) (\d+)", str(error))):
                raise JobLost(error, code="WorkerLostError") from None
            status = -int(how[2]) if how[1] == "signal" else int(how[2])
            raise WorkerEnded(status, error, code="WorkerLostError") from None
        except _LOSSES as error:
            raise JobLost(repr(error), code=type(error).__name__) from None
