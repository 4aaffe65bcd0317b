"""Phones that reset now and then when their server exits. Short tests miss it."""

import itertools

from harness.api import faults
from harness.kernels.library import good, hang
from harness.plugin.marks import each_policy, needs, tries

pytestmark = [needs("tracker", "launcher", "reboot"), tries("registers-again")]

# Assumptions of the model, not measurements. Under kill-worker the server has no reason to exit.
RESET_CHANCE = {"kill-worker": 0.4, "exit": 0.4, "finish": 0.08}


@each_policy(*RESET_CHANCE)
async def test_a_phone_that_may_reset_when_its_server_exits(farm, policy, pytestconfig):
    """A phone may reset when its server exits, under {policy}.

    One candidate in ten hangs, for ten simulated minutes, or two hours with --rpc-long.
    """
    device = await farm.add_device(on_timeout=policy)
    await farm.inject(faults.ResetsOnExit(RESET_CHANCE[policy]), device, must_fire=False)
    began = farm.now
    for_s = farm.limits.long_run_s * (12 if pytestconfig.getoption("rpc_long") else 1)
    workload = itertools.cycle([good] * 9 + [hang])
    run = await farm.tune(itertools.takewhile(lambda _: farm.now < began + for_s, workload))

    farm.figures["assumed chance of a reset"] = RESET_CHANCE[policy]
    farm.figures["resets"] = device.reboots
    farm.figures["trials a minute"] = round(60 * len(run.trials) / (farm.now - began), 1)
    farm.notes.append("The chances of a reset are assumptions of the model, not measurements.")
    assert set(run.outcomes) <= {"ok", "timeout"}
    assert "timeout" in run.outcomes
