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
from harness.plugin.marks import each_kernel, each_policy, needs, tries

pytestmark = [needs("tracker", "processes")]


@each_policy("exit", "finish")
@each_kernel(CARELESS)
async def test_a_careless_kernel(farm, policy, kernel):
    """A kernel {kernel.name}, under {policy}.

    It may spoil its own session, and no later one.
    """
    await farm.add_device(on_timeout=policy)
    farm.answer_for(f"a job {kernel.name}", await farm.attempt(kernel))

    assert (await farm.attempt(good)).outcome == "ok"


@tries("crash-contained")
@needs("launcher")
@each_policy("kill-worker", "finish")
async def test_a_kernel_that_forks_answers_once(farm, policy):
    """A kernel forks and returns in both processes, under {policy}.

    A second reply would be taken for that of the session's next call.
    """
    await farm.add_device(on_timeout=policy)
    async with farm.session(limit_s=3 * farm.limits.session_s) as session:
        for kernel in forks, slow(farm.limits.session_s / 2), good:
            await session.run(kernel)


@tries("crash-contained")
@needs("launcher")
@each_policy("kill-worker", "finish")
async def test_a_later_job_finds_nothing_of_an_earlier_one(farm, policy):
    """A job follows ones that left files and changed their process, under {policy}.

    Neither its temporary files, nor what it changed in a process that they share.
    """
    await farm.add_device(on_timeout=policy)
    for kernel in litters, meddles, inspects:
        await farm.attempt(kernel)


@tries("crash-contained")
@needs("launcher")
@each_policy("kill-worker", "finish")
async def test_memory_runs_out_during_a_job(farm, policy):
    """Memory runs out during a job, under {policy}.

    The job must be the one that Linux chooses, and not what would restart the server.
    """
    device = await farm.add_device(on_timeout=policy)
    async with farm.session(limit_s=3 * farm.limits.session_s) as session, session.running(hang):
        job = device.running_job
        alive = (await device.machine.sight(job)).alive
        injection = await farm.inject(faults.OutOfMemory(), device)

    assert injection.evidence == f"killed {alive[0]}"


@tries("service-recovers")
@needs("launcher")
@pytest.mark.parametrize("signal", ["SIGKILL", "SIGSTOP"])
@pytest.mark.parametrize(
    "number", [0, 1, 2], ids=["the launcher's", "the server's", "the server's second"]
)
async def test_a_fork_server_dies_or_stops(farm, number, signal):
    """Fork server number {number}, counted from the top, gets {signal}.

    A hang is still ended, and the server is replaced if it must be.
    """
    device = await farm.add_device()
    async with farm.during(faults.KillHelper(number, signal), device):
        run = await farm.tune([good, hang, good])

    assert run.outcomes == ["ok", "timeout", "ok"]


@tries("service-recovers")
@needs("launcher")
@each_policy("kill-worker", "finish")
async def test_temporary_files_are_cleaned_away_while_it_idles(farm, policy):
    """Temporary files are cleaned away while a server idles, under {policy}.

    For a server that makes its folders in advance. An idle stock one has none to lose.
    """
    device = await farm.add_device(on_timeout=policy)
    await farm.inject(faults.CleanTemporary(), device)

    assert [(await farm.attempt(good)).outcome for _ in range(2)] == ["ok", "ok"]
    if "counter" in farm.target.capabilities:
        assert device.counters == [0, 1], "it cost a session, or the server"


@tries("crash-contained")
@each_policy("kill-worker", "finish")
async def test_nobody_reads_the_log(farm, policy):
    """Kernels print at length and nobody reads the log, under {policy}.

    Neither the server's own lines nor what kernels print may block it.
    """
    device = await farm.add_device(on_timeout=policy)
    async with farm.during(faults.LogNotRead(), device):
        outcomes = [(await farm.attempt(kernel)).outcome for kernel in (chatters, chatters, good)]

    assert outcomes == ["ok"] * 3
