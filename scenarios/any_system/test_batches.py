"""Jobs that follow one another."""

from harness.kernels.library import good, hang, killed, segfault, slow
from harness.plugin.marks import needs, tries


@tries("good-work-unharmed")
async def test_two_jobs_end_just_inside_their_limit(farm):
    """Two jobs end just inside their limit.

    Neither is killed, though the first one's deadline passes while the second runs.
    """
    device = await farm.add_device()
    limit_s = farm.long_limit_s
    run = await farm.tune([slow(farm.limits.inside(limit_s))] * 2, limit_s=limit_s)
    farm.answer_for("two jobs end just inside their limit")

    assert run.outcomes == ["ok", "ok"]
    assert len(device.sessions) == 2


@tries("work-stops")
@needs(policy="kill-worker")  # Any other may end the server too.
async def test_a_hang_among_good_jobs(farm):
    """A job hangs among good ones.

    Seven good jobs, a hang, and onward, in the same server process.
    """
    device = await farm.add_device(on_timeout="kill-worker")
    run = await farm.tune([good] * 7 + [hang] + [good] * 4)

    assert [one == "ok" for one in run.outcomes] == [True] * 7 + [False] + [True] * 4
    assert len(set(device.server_pids)) == 1
    if "tuner" in farm.target.capabilities:  # Without one, "client told why" has said it all.
        assert run.outcomes[7] == "timeout"
    if "counter" in farm.target.capabilities:
        assert device.counters[:9] == [0, 1, 2, 3, 4, 5, 6, 7, 8]


@tries("crash-contained")
async def test_a_batch_through_hangs_and_crashes(farm):
    """A batch has a hang, a segfault and a SIGKILL.

    Each good job finishes, once.
    """
    await farm.add_device()
    farm.answer_for("a batch has a hang, a segfault and a SIGKILL")
    run = await farm.tune([good, hang, good, segfault, good, killed, good])

    assert run.outcomes[::2] == ["ok"] * 4
