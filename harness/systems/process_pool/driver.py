"""The standard library's ProcessPoolExecutor, with `future.result(timeout)` as its limit."""

from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from dataclasses import dataclass

from harness.drivers.call import KernelCall
from harness.drivers.driver import Driver, Setup
from harness.drivers.errors import JobLost, TimedOut
from harness.history.remarks import read_remarks
from harness.systems import Count
from harness.targets.system import System


class ProcessPoolDriver(Driver):
    """Submits each job to one pool, and waits for its future."""

    @dataclass
    class Settings:
        """Its [job] table."""

        # Not the pool's own default, with which verdicts would depend on the machine's cores.
        workers: Count = 2

    @classmethod
    def describe(cls, settings: Settings) -> System:
        return System(remarks=read_remarks(__file__))

    def __init__(self, setup: Setup) -> None:
        self._pool = ProcessPoolExecutor(setup.settings.workers)

    def run(self, job: KernelCall, limit_s: float) -> str:
        try:
            return self._pool.submit(job).result(limit_s)
        except TimeoutError:
            raise TimedOut(code="TimeoutError") from None
        except BrokenExecutor as error:
            raise JobLost(error, code=type(error).__name__) from None
