"""What a kernel can do wrong, under the policies and in the sessions that only a farm has."""

from harness.kernels.library import FAULTY, good, large_reply, raises, slow
from harness.plugin.marks import each_kernel, each_policy, needs, tries

pytestmark = [needs("tracker")]


@each_policy("exit", "finish")
@each_kernel(FAULTY)
async def test_kernel(farm, policy, kernel):
    """A kernel {kernel.name}, under {policy}.

    The client hears in bounded time, the job dies, and the device serves again.
    """
    await farm.add_device(on_timeout=policy)
    ended = await farm.attempt(kernel)
    farm.answer_for(f"a job {kernel.name}", ended)

    assert (ended.outcome == "ok") == (kernel.fate == "returns")


@tries("reason-given")
@each_policy("kill-worker", "exit", "finish")
async def test_an_ordinary_error_leaves_the_session_usable(farm, policy):
    """A session goes on after an ordinary error, under {policy}."""
    await farm.add_device(on_timeout=policy)
    async with farm.session() as session:
        outcomes = [(await session.run(kernel)).outcome for kernel in (good, raises, good, raises)]

    assert outcomes == ["ok", "error", "ok", "error"]


@tries("good-work-unharmed")
@each_policy("exit", "finish")
async def test_jobs_that_finish_just_inside_their_limit(farm, policy):
    """Two jobs end just inside their limit, under {policy}.

    Neither is killed, though the first one's deadline passes while the second runs.
    """
    device = await farm.add_device(on_timeout=policy)
    limit_s = farm.long_limit_s
    run = await farm.tune([slow(limit_s - farm.limits.slack_s)] * 2, limit_s=limit_s)
    farm.answer_for("two jobs end just inside their limit")

    assert run.outcomes == ["ok", "ok"]
    assert len(device.sessions) == 2


@tries("reason-given")
@each_policy("kill-worker", "exit", "finish")
async def test_expiry_halfway_through_a_large_reply(farm, policy):
    """A session expires halfway through a large reply, under {policy}.

    The server must close, because an error packet would be read as data.
    """
    await farm.add_device(on_timeout=policy)
    limit_s = 4 * farm.limits.session_s  # TVM copies a reply several times before it sends any.
    async with farm.session(limit_s=limit_s) as session:
        ended = await session.run(large_reply, deaf_s=limit_s + farm.limits.slack_s / 2)

    assert ended.outcome == "timeout"
    assert not ended.blamed
