"""What a farm adds to the engine: checks, faults, policies, flags, routes and a fuller chart."""

from abc import abstractmethod
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from random import Random
from typing import Any, get_args

import trio
from msgspec import structs

from harness.drivers.async_driver import AsyncDriver, Stage
from harness.errors import WrongUse
from harness.farm.target import Layout, Target
from harness.faults import Fault
from harness.history import History
from harness.history.description import Description
from harness.history.events import Logged
from harness.history.ledger import Ledger
from harness.history.recorder import Recorder
from harness.results.timeline import Timeline
from harness.targets.fleet import Device, DeviceKind
from harness.tvm import timeline
from harness.tvm.checks import CHECKS
from harness.tvm.driver.driver import TvmDriver
from harness.tvm.driver.untracked import DirectDriver, ProxyDriver
from harness.tvm.events import Granted
from harness.tvm.faults import FAULTS
from harness.tvm.flags import Flags, Route
from harness.tvm.observer import FarmObserver
from harness.tvm.policies import choose_policy
from harness.tvm.site import Site
from rpcstack.events import DeviceOut, ServerEnded
from rpcstack.tasks import background

_DRIVERS: dict[str, Callable[..., AsyncDriver]] = {
    "tracker": TvmDriver,
    "direct": DirectDriver,
    "proxy": ProxyDriver,
}


async def _until_granted(recorder: Recorder, device: Device, random: Random) -> None:
    await recorder.next(Granted, lambda grant: grant.device == device.name)


async def _until_relaunching(recorder: Recorder, device: Device, random: Random) -> None:
    """A launcher and a gateway each log their pause before they start a server again."""
    line = await recorder.next(
        Logged,
        lambda line: line.source == device.name and isinstance(line.entry, ServerEnded | DeviceOut),
    )
    pause_s = line.entry.pause_s if isinstance(line.entry, DeviceOut) else line.entry.relaunch_s
    await trio.sleep(random.uniform(0, pause_s * 1.05))


_MOMENTS = {"between grant and connect": _until_granted, "during a relaunch": _until_relaunching}


class FarmTarget(Target):
    """A tracker and its servers: real, simulated or already running."""

    checks = CHECKS
    faults: Sequence[type[Fault]] = FAULTS
    moments = _MOMENTS
    setup_advice = (
        "check kernels and compiler in its target file, and that its work folder is not mounted "
        "noexec"
    )

    @abstractmethod
    def open_site(
        self, observer: FarmObserver, seed: int, layout: Layout
    ) -> AbstractAsyncContextManager[Site]: ...

    @asynccontextmanager
    async def open(self, stage: Stage, layout: Layout) -> AsyncIterator[AsyncDriver]:
        observer = FarmObserver(stage.recorder)
        async with self.open_site(observer, stage.seed, layout) as site, background() as nursery:
            yield _DRIVERS[layout.route or "tracker"](stage, site, nursery)

    def describe(self, layout: Layout) -> Description:
        """With no tracker, it loses what that would give."""
        target, route = self.description, layout.route or "tracker"
        if route not in get_args(Route):
            raise WrongUse(f"there is no route {route!r}; there are: {', '.join(get_args(Route))}")
        if layout.ipv6:
            target.require("ipv6")
        if route != "tracker" or layout.tracker_flags:
            target.require("flags", "processes")
        lost = () if route == "tracker" else ("tracker", "tuner", "counter", "links")
        kept = tuple(capability for capability in target.capabilities if capability not in lost)
        return structs.replace(target, capabilities=kept)

    def choose_kind(self, policy: str | type | None, flags: Any) -> DeviceKind:
        target, flags = self.description, flags or Flags()
        if flags:
            target.require("flags", "local" if flags.are_only_times else "processes")
        name, isolated = choose_policy(target, policy)
        # Ours promises to notice a client's leaving. A job on a thread may leave it no way to.
        notices_leaving = "launcher" in target.capabilities and bool(isolated)
        is_a_board = "board" in target.capabilities
        return DeviceKind(name, isolated, flags, flags.max_session, notices_leaving, is_a_board)

    def chart(self, history: History, ledger: Ledger) -> Timeline:
        return timeline.chart(history, ledger)
