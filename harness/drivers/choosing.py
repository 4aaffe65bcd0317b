"""Which driver a testbed gets."""

from typing import cast

from harness.drivers.async_driver import AsyncDriver
from harness.drivers.blocking.adapter import BlockingAdapter
from harness.drivers.tvm.driver import TvmDriver
from harness.history.description import TVM, Description
from harness.history.recorder import Recorder
from harness.targets.fleet import Fleet
from harness.targets.interface import Testbed, TrackedTestbed
from harness.targets.observer import Observer
from harness.targets.process.trackerless import TrackerlessTestbed


def make_driver(
    target: Description, testbed: Testbed, fleet: Fleet, recorder: Recorder, observer: Observer
) -> AsyncDriver:
    """A target opens the kind of testbed that its driver needs."""
    if target.driver == TVM:
        return TvmDriver(target, cast(TrackedTestbed, testbed), fleet, recorder, observer)
    return BlockingAdapter(target, cast(TrackerlessTestbed, testbed), fleet, observer)
