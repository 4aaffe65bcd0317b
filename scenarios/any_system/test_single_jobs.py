"""One job, good or bad. The caller hears in bounded time, the job dies, and service goes on."""

from harness.kernels.library import CARELESS, FAULTY, good
from harness.plugin.marks import each_kernel, needs, tries


@tries("good-work-unharmed")
async def test_a_good_job(farm):
    """A good job runs.

    Every other scenario takes this for granted.
    """
    await farm.add_device()

    assert (await farm.tune([good])).outcomes == ["ok"]


@each_kernel(FAULTY)
async def test_a_job(farm, kernel):
    """A job {kernel.name}."""
    await farm.add_device()
    ended = await farm.attempt(kernel)
    farm.answer_for(f"a job {kernel.name}", ended)

    assert (ended.outcome == "ok") == (kernel.fate == "returns")


@needs("processes")
@each_kernel(CARELESS)
async def test_a_careless_job(farm, kernel):
    """A job {kernel.name}.

    It may spoil its own call, and no later one.
    """
    await farm.add_device()
    farm.answer_for(f"a job {kernel.name}", await farm.attempt(kernel))

    assert (await farm.attempt(good)).outcome == "ok"
