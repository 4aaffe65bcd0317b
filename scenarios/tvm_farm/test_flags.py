"""Each flag of the daemons, alone and together, and each way for a client to reach a server."""

import os
import shutil

import psutil
import pytest
import trio

from harness.api import UNLIMITED, Flags, controls, faults
from harness.kernels.library import daemon_then_hangs, good, hang, segfault, slow
from harness.plugin.marks import each_policy, needs, tries

pytestmark = [needs("tracker", "flags"), tries("flags-obeyed")]

# The harness's own clients come from the second.
NETWORKS = "192.0.2.0/24", "127.0.0.0/29"
each_daemon = pytest.mark.parametrize("daemon", ["server", "tracker"])
each_route = pytest.mark.parametrize("route", ["direct", "proxy"])


@pytest.fixture
def folder(tmp_path):
    return tmp_path.resolve()


def copy_libraries(folder):
    """Of one that any process can load, under names that none has loaded."""
    maps = psutil.Process().memory_maps()
    library = next(
        one.path for one in maps if os.path.basename(one.path).startswith(("libm.", "libm-"))
    )
    return ":".join(str(shutil.copy(library, folder / name)) for name in ("a.so", "b.so"))


@needs("local")
@each_policy("kill-worker", "finish")
@pytest.mark.parametrize("asked", ["less", "more", "no limit"])
async def test_max_session_beside_a_clients_own_limit(farm, policy, asked):
    """A client asks for {asked} beside --max-session, under {policy}.

    The shorter of the two ends the session, and neither ends it sooner.
    """
    limits = farm.limits
    short_s = 2 * limits.session_s
    long_s = round(2 * (short_s + limits.grace_s))
    flags = Flags(max_session=long_s if asked == "less" else short_s)
    await farm.add_device(on_timeout=policy, flags=flags)
    limit_s = {"less": short_s, "more": long_s, "no limit": UNLIMITED}[asked]
    kernels = slow(short_s - limits.slack_s), slow(long_s - limits.slack_s)
    outcomes = [(await farm.attempt(kernel, limit_s=limit_s)).outcome for kernel in kernels]

    assert outcomes == ["ok", "timeout"]


@needs("launcher", "local")
async def test_max_session_is_kept_by_the_launcher_too(farm):
    """The launcher alone must keep --max-session.

    The client has no limit, and the policy does nothing. A short --grace is kept as well.
    """
    limits = farm.limits
    flags = Flags(max_session=limits.session_s, grace=limits.slack_s / 4)
    await farm.add_device(on_timeout=controls.LEAVES_IT_TO_THE_LAUNCHER, flags=flags)
    await farm.attempt(slow(2 * (limits.session_s + limits.grace_s)), limit_s=UNLIMITED)


@needs("processes")
@each_daemon
async def test_allow_admits_its_networks_and_no_other(farm, daemon):
    """A peer from outside --allow calls the {daemon}."""
    flags = Flags(allow=NETWORKS)
    await farm.start(tracker_flags=flags if daemon == "tracker" else Flags())
    device = await farm.add_device(flags=flags if daemon == "server" else Flags())
    await farm.inject(faults.Outsider(daemon), device)


@needs("processes")
@each_daemon
async def test_a_daemon_listens_on_one_address(farm, daemon):
    """A peer tries the {daemon} at another address of its machine."""
    await farm.inject(faults.OtherAddress(daemon), await farm.add_device())


@needs("processes")
async def test_a_custom_address_is_given_to_clients_and_listened_on(farm):
    """A server has a --custom-addr."""
    device = await farm.add_device(flags=Flags(custom_addr="127.0.0.2"))
    await farm.inject(faults.OtherAddress("server"), device)


@needs("processes")
@pytest.mark.parametrize("keeps", [True, False], ids=["with keep-dir", "without"])
async def test_files_outside_the_work_folder(farm, folder, keeps):
    """A client changes files outside the work folder, {case}.

    Only those in --keep-dir may be written or removed, and they outlast their session.
    """
    for name in "keep", "keep-not":
        (folder / name).mkdir()
        (folder / name / "old").touch()
    (folder / "keep/link").symlink_to(folder / "keep-not")
    device = await farm.add_device(flags=Flags(keep_dir=str(folder / "keep") if keeps else None))
    for name in "keep/new", "keep/old", "keep-not/new", "keep/../keep-not/old", "keep/link/newer":
        await farm.inject(faults.StrayFile(str(folder / name)), device)


@needs("processes")
@pytest.mark.parametrize("no_fork", [True, False], ids=["no-fork", "fork"])
async def test_each_worker_loads_the_libraries(farm, folder, no_fork):
    """Workers are started by {case}, with --load-library."""
    flags = Flags(load_library=copy_libraries(folder), no_fork=no_fork)
    device = await farm.add_device(flags=flags)
    for _ in range(2):
        async with farm.session(limit_s=UNLIMITED) as session, session.running(hang):
            await farm.inject(faults.InspectWorker(), device)


@needs("processes")
@pytest.mark.parametrize("kernel", [daemon_then_hangs, segfault], ids=lambda kernel: kernel.name)
async def test_no_fork_keeps_the_watchdog(farm, kernel):
    """A kernel {kernel.name}, with --no-fork."""
    await farm.add_device(flags=Flags(no_fork=True))
    await farm.attempt(kernel)


@needs("processes")
async def test_every_flag_at_once(farm, folder):
    """A server has every flag at once."""
    await farm.start(tracker_flags=Flags(allow=NETWORKS, silent=True))
    flags = Flags(
        max_session=farm.limits.session_s,
        allow=NETWORKS,
        custom_addr="127.0.0.2",
        keep_dir=str(folder),
        load_library=copy_libraries(folder),
        no_fork=True,
        silent=True,
    )
    device = await farm.add_device(flags=flags)
    await farm.inject(faults.StrayFile(str(folder / "kept")), device)
    await farm.inject(faults.Outsider("server"), device)
    await farm.attempt(hang, limit_s=5 * farm.limits.session_s)


@tries("work-stops")
@needs("processes")
@each_route
@each_policy("kill-worker", "finish")
async def test_the_watchdog_needs_no_tracker(farm, route, policy):
    """Kernels hang and crash on the {route} route, with no tracker, under {policy}."""
    await farm.start(route=route)
    await farm.add_device(on_timeout=policy)
    run = await farm.tune([good, daemon_then_hangs, segfault, good])

    assert run.outcomes[:2] == ["ok", "timeout"]


@tries("queue-true")
@needs("processes")
@each_route
async def test_with_no_tracker_a_second_client_waits_its_turn(farm, route):
    """A second client comes by the {route} route, with no tracker."""
    await farm.start(route=route)
    await farm.add_device()
    async with trio.open_nursery() as nursery:
        for _ in range(2):
            nursery.start_soon(lambda: farm.attempt(slow(farm.limits.slack_s), limit_s=UNLIMITED))


@tries("registers-again")
@needs("processes")
@pytest.mark.parametrize("text", ["client:", "client:boar", "client:board2", "server:board"])
async def test_with_no_tracker_the_key_is_still_asked_for(farm, text):
    """A peer greets a server that has no tracker with "{text}"."""
    await farm.start(route="direct")
    await farm.inject(faults.BadGreeting(text), await farm.add_device("board"))
