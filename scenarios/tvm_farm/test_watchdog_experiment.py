"""The experiment of https://github.com/apache/tvm/pull/6216, and its negative controls.

Under kill-worker it is `test_a_hang_among_good_jobs`, which any system gets.
"""

from harness.api import UNLIMITED, controls, events
from harness.kernels.library import good, hang, slow
from harness.plugin.marks import each_policy, needs, tries

pytestmark = [needs("tracker"), tries("work-stops")]

WORKLOAD = [good] * 7 + [hang] + [good] * 4
OUTCOMES = ["ok"] * 7 + ["timeout"] + ["ok"] * 4


@tries("counter-resets", "work-stops")
@each_policy("exit", "finish")
async def test_the_hang_costs_the_process_and_the_counter_resets(farm, policy):
    """A hang comes among good trials, under {policy}.

    Seven good trials, a hang, and onward, in a new server process on the same port.
    """
    device = await farm.add_device(on_timeout=policy)
    address = device.address
    run = await farm.tune(WORKLOAD)

    assert run.outcomes == OUTCOMES
    assert len(set(device.match_keys)) == len(device.sessions)
    assert device.address == address
    if "counter" in farm.target.capabilities:
        assert device.counters[:9] == [0, 1, 2, 3, 4, 5, 6, 7, 0]
    if None not in device.server_pids:  # Those of a remote device cannot be seen.
        assert device.server_pids[0] == device.server_pids[7] != device.server_pids[8]


@needs("local", policy="finish")
async def test_finish_stops_a_job_that_counts_for_ever(farm):
    """A job counts for ever, under finish.

    The reviewer's version: the count must stop once `finish` is called.
    """
    device = await farm.add_device(on_timeout="finish")
    ended = await farm.attempt(hang)
    dead = await farm.until(events.JobSeen, lambda seen: seen.job == ended.job and not seen.alive)
    await farm.tune([good] * 3)

    assert ended.outcome == "timeout"
    assert dead.beats > 1
    assert (await device.machine.sight(ended.job)).beats <= dead.beats


@needs("launcher")
async def test_the_launcher_is_the_backstop_of_a_policy_that_does_nothing(farm):
    """A job hangs under a policy that leaves it to the launcher.

    The server's heartbeats go on, and must not buy it time.
    """
    await farm.add_device(on_timeout=controls.LEAVES_IT_TO_THE_LAUNCHER)
    ended = await farm.attempt(hang)

    assert ended.outcome == "timeout"


@tries("counter-resets")
@needs("launcher", "reboot")
async def test_control_finish_without_its_final_kill(farm):
    """Control: a job hangs under finish without its final kill.

    The counter resets, the device registers and tuning continues, yet the job lives.
    """
    device = await farm.add_device(on_timeout=controls.FINISH_WITHOUT_KILL)
    farm.expect_violations("job is dead")
    run = await farm.tune(WORKLOAD)
    await farm.attempt(slow(farm.limits.slack_s), limit_s=UNLIMITED)  # Time to be seen beside it.
    await farm.reboot(device)

    assert run.outcomes == OUTCOMES
    assert device.counters[:9] == [0, 1, 2, 3, 4, 5, 6, 7, 0]
    assert len(set(device.server_pids)) == 1


@needs("launcher", "reboot")
async def test_control_no_watchdog(farm):
    """Control: a job hangs with no watchdog.

    With nothing to end the session, the client is left to its own deadline.
    """
    device = await farm.add_device(on_timeout=controls.NO_WATCHDOG)
    farm.expect_violations("deadline kept", "job is dead", "client told why")
    ended = await farm.attempt(hang)
    await farm.until(events.JobSeen, lambda seen: seen.job == ended.job and seen.t > ended.t)
    await farm.reboot(device)

    assert ended.silent
