"""Devices that lose power, freeze, fail to start, or run out of room."""

import pytest

from harness.api import UNLIMITED, Kernel, controls, events, faults
from harness.kernels.library import daemon_then_hangs, good, large_upload, slow
from harness.plugin.marks import each_policy, needs, tries
from rpcstack.events import ServerEnded

pytestmark = [needs("tracker")]


@tries("queue-true")
@needs("reboot")
async def test_a_power_cut_while_idle(farm):
    """An idle device loses power.

    No close is ever sent, yet the device is soon no longer offered.
    """
    device = await farm.add_device()
    async with farm.during(faults.PowerCut(), device):
        await farm.expect_queue(free=0)


@tries("caller-answered")
@needs("reboot")
async def test_a_power_cut_in_mid_trial(farm):
    """A device loses power in mid-trial.

    The client gives up by its own deadline, and tries again when the device is back.
    """
    device = await farm.add_device()
    session_s = farm.limits.session_s
    run = await farm.start_tuning([slow(session_s)], limit_s=2 * session_s)
    await farm.until_running(device)
    async with farm.during(faults.PowerCut(), device):
        ended = await farm.until(events.JobEnded, lambda _: True)
    await run.wait()

    assert ended.silent
    assert run.outcomes == ["ok"]


@tries("queue-true")
@needs("local")
async def test_a_freeze_while_idle(farm):
    """An idle device freezes.

    Its connection stays up, so only its silence shows. It is offered again on thawing.
    """
    device = await farm.add_device()
    await farm.expect_queue(free=1, for_s=3 * farm.limits.heartbeat_s)  # Its pace can be learned.
    async with farm.during(faults.Freeze(), device):
        await farm.expect_queue(free=0)


@tries("good-work-unharmed")
@needs("local")
async def test_one_of_two_devices_freezes(farm):
    """One of two devices freezes.

    The other takes the work, and the late result is not recorded when it thaws.
    """
    frozen = await farm.add_device()
    session_s = farm.limits.session_s
    await farm.add_device()
    run = await farm.start_tuning([slow(session_s)] * 2 + [good] * 4, limit_s=2 * session_s)
    await farm.until_running(frozen)
    async with farm.during(faults.Freeze(), frozen):
        await run.wait()

    assert run.outcomes == ["ok"] * 6


@tries("blame-right")
@needs("launcher", "local")
@each_policy("kill-worker", "exit")
async def test_a_candidate_is_not_blamed_for_freezes_that_use_up_its_limit(farm, policy):
    """Freezes use up a candidate's limit, under {policy}.

    Twice the session expires on a frozen device, which thaws in time to say so.
    """
    device = await farm.add_device(on_timeout=policy)
    limit_s = 3 * farm.limits.session_s
    run = await farm.start_tuning([good, slow(limit_s / 2)], limit_s=limit_s)
    job = 0
    for _ in range(2):
        await farm.until(
            events.JobBegan, lambda one, job=job: one.kernel == "slow" and one.job > job
        )
        job = await farm.until_running(device)
        await farm.inject(faults.Freeze(), device, for_s=limit_s)
        await farm.until(events.JobEnded, lambda ended, job=job: ended.job == job)
    await run.wait()

    assert [(trial.outcome, trial.tries) for trial in run.trials] == [("ok", 1), ("ok", 3)]


@tries("blame-right")
@needs("launcher", "local")
async def test_a_worker_is_killed_from_outside(farm):
    """A worker is killed from outside.

    One crash does not convict a candidate, though its device then measures a reference.
    """
    device = await farm.add_device()
    session_s = farm.limits.session_s
    run = await farm.start_tuning([good, slow(session_s)], limit_s=3 * session_s)
    await run.wait(trials=1)
    await farm.until_running(device)
    await farm.inject(faults.KillJob(), device)
    await run.wait()

    assert [(trial.outcome, trial.tries) for trial in run.trials] == [("ok", 1), ("ok", 2)]


@tries("registers-again")
@needs("launcher", "local")
@pytest.mark.parametrize(
    ("how", "state"), [("crash", "failed initialization"), ("hang", "initialization timeout")]
)
async def test_a_server_that_keeps_failing_to_start(farm, how, state):
    """A server keeps failing to start, by a {how}.

    It is tried again ever more slowly, and the ledger says which failure it was.
    """
    device = await farm.add_device(on_timeout=controls.FRAGILE)
    delays_s = []

    def is_second_failure(line):
        if isinstance(line.entry, ServerEnded):
            delays_s.append(line.entry.relaunch_s)
        return len(delays_s) == 2

    async with farm.during(faults.FailingStart(how), device):
        await farm.until(events.Logged, is_second_failure, within_s=3 * farm.limits.start_s)
    await farm.expect_registration(device, within_s=2 * farm.limits.start_s)

    assert delays_s[1] > delays_s[0]
    await farm.until(events.ProcessChanged, lambda change: change.state == state)


@tries("daemons-stop")
@needs("local")
@pytest.mark.parametrize("signal", ["SIGTERM", "SIGKILL"])
async def test_a_signal_to_the_top_process_leaves_nothing(farm, signal):
    """A device's top process gets {signal} while a job's daemon runs.

    Not even the daemon of a job that was running. With the processes, the port is free.
    """
    device = await farm.add_device()
    async with farm.session(limit_s=UNLIMITED) as session, session.running(daemon_then_hangs):
        await (await farm.inject(faults.KillLauncher(signal), device)).heal()


@tries("registers-again")
@needs("local")
async def test_the_first_port_is_taken(farm):
    """A server's first port is taken.

    The next one is bound, and that one is advertised.
    """
    device = await farm.add_device()
    first = device.address
    async with farm.during(faults.PortTaken(), device):
        run = await farm.tune([good])

    assert run.outcomes == ["ok"]
    assert device.address.port == first.port + 1


@tries("blame-right")
@needs("local")
async def test_the_disk_fills_during_an_upload(farm):
    """The disk fills during an upload.

    The error is clear, is not held against the candidate, and costs only that upload.
    """
    if "no-error-on-full-disk" in farm.target.traits:
        pytest.skip("its target file has the trait no-error-on-full-disk; take that out to try it")
    device = await farm.add_device()
    async with farm.during(faults.DiskFull(), device):
        large, small = await farm.attempt(large_upload), await farm.attempt(good)

    assert large.outcome == "error", "an upload that did not fit on the disk raised no error"
    assert (large.blamed, small.outcome) == (False, "ok")
    assert "cannot upload" in large.message


@tries("blame-right")
@needs("launcher", "local")
async def test_one_of_two_devices_fails_every_trial_at_once(farm):
    """One of two devices fails every trial at once.

    Being quick, it is always the free one. Retries must go to the other.
    """
    sick = await farm.add_device()
    await farm.add_device()
    candidate = Kernel("is large and slow", slow(farm.limits.session_s).steps, upload_bytes=1 << 19)
    async with farm.during(faults.DiskFull(), sick):
        run = await farm.tune([candidate] * 4, limit_s=3 * farm.limits.session_s)

    assert run.outcomes == ["ok"] * 4
    assert max(trial.tries for trial in run.trials) == 2
