import pytest

from benchmarks.night import FAULTS, TRIALS, Night

pytestmark = pytest.mark.tvm

PERFECT = {"measured": TRIALS, "failed": 0, "right": True}


@pytest.mark.long
def test_an_unchanged_script_with_the_stock_runner(daemons):
    night = Night(daemons, stock=False, runner="stock")

    assert night.outcome(within_s=600) == PERFECT
    assert all("session 1 began" in server.log for server in night.servers)


def test_our_runner_through_a_segfault_a_reboot_a_freeze_and_a_tracker_restart(daemons):
    night = Night(daemons, stock=False, runner="ours")
    for fault in FAULTS:
        night.strike(fault)

    assert night.outcome(within_s=600) == PERFECT
    for evidence in "SIGSEGV", "without saying why", "fell silent", "no tracker at":
        assert evidence in night.tuner.log


@pytest.mark.long
def test_our_runner_on_a_stock_farm_where_two_of_four_devices_are_sick(daemons):
    night = Night(daemons, stock=True, runner="ours", sick=2, trials=32)

    assert night.outcome(within_s=600) == {"measured": 32, "failed": 0, "right": True}
    for server in night.sick:
        assert f"resting {server.address}, which failed a reference" in night.tuner.log
        assert f"{server.address}: 0 trials" in night.tuner.log
