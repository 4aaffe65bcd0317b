"""What a buggy kernel or a careless host changes or leaves behind. None may take a device out."""

import pytest

from harness.api import faults
from harness.kernels.library import (
    CARELESS,
    chatters,
    forks,
    good,
    hang,
    inspects,
    litters,
    meddles,
    slow,
)

each_policy = pytest.mark.parametrize("policy", ["kill-worker", "exit", "finish"])


@each_policy
@pytest.mark.parametrize("kernel", CARELESS, ids=lambda kernel: kernel.name)
async def test_a_careless_kernel(farm, policy, kernel):
    """It may spoil its own session, and no later one."""
    farm.needs("processes", *["sessions"] * kernel.needs_work_folder)
    await farm.add_device(on_timeout=policy)
    farm.answer_for(f"a job {kernel.name}", await farm.attempt(kernel))

    assert (await farm.attempt(good)).outcome == "ok"


@pytest.mark.parametrize("policy", ["kill-worker", "finish"])
async def test_a_kernel_that_forks_answers_once(farm, policy):
    """A second reply would be taken for that of the session's next call."""
    farm.needs("processes", "launcher")
    await farm.add_device(on_timeout=policy)
    async with farm.session(limit_s=3 * farm.limits.session_s) as session:
        for kernel in forks, slow(farm.limits.session_s / 2), good:
            await session.run(kernel)


@pytest.mark.parametrize("policy", ["kill-worker", "finish"])
async def test_a_later_job_finds_nothing_of_an_earlier_one(farm, policy):
    """Neither its temporary files, nor what it changed in a process that they share."""
    farm.needs("processes", "launcher")
    await farm.add_device(on_timeout=policy)
    for kernel in litters, meddles, inspects:
        await farm.attempt(kernel)


@pytest.mark.parametrize("policy", ["kill-worker", "finish"])
async def test_memory_runs_out_during_a_job(farm, policy):
    """The job must be the one that Linux chooses, and not what would restart the server."""
    farm.needs("processes", "launcher")
    device = await farm.add_device(on_timeout=policy)
    async with farm.session(limit_s=3 * farm.limits.session_s) as session, session.running(hang):
        job = device.running_job
        alive = (await device.machine.sight(job)).alive
        injection = await farm.inject(faults.OutOfMemory(), device)

    assert injection.evidence == f"killed {alive[0]}"


@pytest.mark.parametrize("signal", ["SIGKILL", "SIGSTOP"])
@pytest.mark.parametrize(
    "number", [0, 1, 2], ids=["the launcher's", "the server's", "the server's second"]
)
async def test_a_fork_server_dies_or_stops(farm, number, signal):
    """A hang is still ended, and the server is replaced if it must be."""
    farm.needs("processes", "launcher")
    device = await farm.add_device()
    async with farm.during(faults.KillHelper(number, signal), device):
        run = await farm.tune([good, hang, good])

    assert run.outcomes == ["ok", "timeout", "ok"]


@pytest.mark.parametrize("policy", ["kill-worker", "finish"])
async def test_temporary_files_are_cleaned_away_while_it_idles(farm, policy):
    """For a server that makes its folders in advance. An idle stock one has none to lose."""
    farm.needs("processes", "launcher")
    device = await farm.add_device(on_timeout=policy)
    await farm.inject(faults.CleanTemporary(), device)

    assert [(await farm.attempt(good)).outcome for _ in range(2)] == ["ok", "ok"]
    if "counter" in farm.target.capabilities:
        assert device.counters == [0, 1], "it cost a session, or the server"


@pytest.mark.parametrize("policy", ["kill-worker", "finish"])
async def test_nobody_reads_the_log(farm, policy):
    """Neither the server's own lines nor what kernels print may block it."""
    farm.needs("processes", "log")
    device = await farm.add_device(on_timeout=policy)
    async with farm.during(faults.LogNotRead(), device):
        outcomes = [(await farm.attempt(kernel)).outcome for kernel in (chatters, chatters, good)]

    assert outcomes == ["ok"] * 3
