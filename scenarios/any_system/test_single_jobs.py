"""One job, good or bad. The caller hears in bounded time, the job dies, and service goes on."""

from harness.kernels.library import CARELESS, FAULTY, good, hang, megabyte, swallows
from harness.plugin.marks import each_kernel, needs, tries


@tries("good-work-unharmed")
async def test_a_good_job(farm):
    """A good job runs.

    Every other scenario takes this for granted.
    """
    await farm.add_device()

    assert (await farm.tune([good])).outcomes == ["ok"]


@each_kernel((*FAULTY, swallows))
async def test_a_job(farm, kernel):
    """A job {kernel.name}."""
    await farm.add_device()
    ended = await farm.attempt(kernel)
    farm.answer_for(f"a job {kernel.name}", ended)

    assert (ended.outcome == "ok") == (kernel.fate == "returns")


@tries("good-work-unharmed")
async def test_a_reply_of_a_megabyte(farm):
    """A good job replies with 1 MB.

    That is more than a pipe or a socket holds.
    """
    await farm.add_device()
    farm.answer_for(
        "a job replies with 1 MB", await farm.attempt(megabyte, limit_s=farm.long_limit_s)
    )


@tries("work-stops")
@needs("fractions")
async def test_a_limit_of_half_a_second(farm):
    """A job hangs under a limit of half a second."""
    await farm.add_device()
    farm.answer_for("a job hangs under a limit of 0.5 s", await farm.attempt(hang, limit_s=0.5))


@needs("processes")
@each_kernel(CARELESS)
async def test_a_careless_job(farm, kernel):
    """A job {kernel.name}.

    It may spoil its own call, and no later one.
    """
    await farm.add_device()
    farm.answer_for(f"a job {kernel.name}", await farm.attempt(kernel))
    await farm.attempt(good)
