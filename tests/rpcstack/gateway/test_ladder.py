"""Which remedy follows which failures."""

from itertools import groupby

from msgspec import structs

from rpcstack.gateway.devices import Device
from rpcstack.gateway.ladder import Ladder
from rpcstack.host.board import BadSetUp, BoardError, Unreachable

PLAIN = Device("pi", "board", ("serve",), ssh="pi")
FULL = structs.replace(PLAIN, reboot=("reboot",), power_cycle=("switch",))


def climb(device, error, for_s, is_cured=False, does_work=False):
    """Each remedy, with its time, for a device that fails a second after each start."""
    ladder, now, steps = Ladder(relaunch_s=5), 0, []
    while now < for_s:
        remedy, pause_s = ladder.climb(device, error, now)
        steps.append((now, remedy, pause_s))
        if remedy in ("rebooting", "power-cycling"):
            ladder.note_reboot(now)
            if is_cured:
                ladder.reset()
            if does_work:
                ladder.note_good_job()
        now += pause_s + 1
    return steps


def remedies(steps):
    return [remedy for remedy, _ in groupby(remedy for _, remedy, _ in steps)]


def test_every_rung_in_order():
    steps = climb(FULL, BoardError(), 3000)
    rungs = ["restarting", "rebooting", "restarting", "power-cycling", "restarting", "quarantined"]
    assert remedies(steps) == rungs
    assert [pause_s for _, _, pause_s in steps[:3]] == [0, 5, 10]
    assert steps[-1][2] == 60


def test_nothing_reboots_unless_the_file_says_how():
    assert remedies(climb(PLAIN, BoardError(), 86_400)) == ["restarting", "quarantined"]
    assert remedies(climb(PLAIN, Unreachable(), 86_400)) == ["unreachable", "quarantined"]


def test_no_reboot_for_what_no_reboot_mends():
    assert remedies(climb(FULL, BadSetUp(), 86_400)) == ["quarantined"]


def test_a_silent_device_gets_the_time_to_boot():
    steps = climb(FULL, Unreachable(), 3000)
    assert remedies(steps) == ["unreachable", "rebooting", "power-cycling", "quarantined"]
    assert 120 <= next(now for now, remedy, _ in steps if remedy == "rebooting") < 130


def test_a_dead_device_gets_each_rung_once_an_hour():
    assert remedies(climb(FULL, Unreachable(), 10 * 3600)).count("power-cycling") == 10


def test_reboots_are_rate_limited_even_if_each_helps_for_a_moment():
    steps = climb(FULL, BoardError(), 10 * 3600, is_cured=True)
    times = [now for now, remedy, _ in steps if remedy in ("rebooting", "power-cycling")]
    assert len(times) > 50
    assert min(later - earlier for earlier, later in zip(times, times[6:], strict=False)) >= 3600


def test_reboots_that_let_it_work_count_only_against_a_stated_limit():
    def count(device):
        steps = climb(device, BoardError(), 3000, is_cured=True, does_work=True)
        return [remedy for _, remedy, _ in steps].count("rebooting")

    assert count(FULL) > 100
    assert count(structs.replace(FULL, reboots_per_hour=2)) == 2


def test_an_error_of_this_machine_reboots_nothing():
    assert remedies(climb(FULL, OSError("no descriptors"), 86_400)) == ["quarantined"]


def test_a_device_that_has_just_booted_gets_the_time_to_finish():
    ladder = Ladder(relaunch_s=5)
    ladder.note_new_boot(0)
    seen = {now: ladder.climb(FULL, BoardError(), now).remedy for now in range(0, 140, 5)}
    assert next(now for now, remedy in seen.items() if remedy != "restarting") == 135


def test_a_reboot_that_could_not_be_sent_gets_another_turn():
    ladder, device = Ladder(relaunch_s=5), structs.replace(FULL, power_cycle=())
    silent = [ladder.climb(device, Unreachable(), now).remedy for now in (0, 130)]
    ladder.note_unsent_reboot()
    silent.append(ladder.climb(device, Unreachable(), 140).remedy)
    wedged = [ladder.climb(device, BoardError(), now).remedy for now in range(200, 204)]

    assert silent == ["unreachable", "rebooting", "quarantined"]
    assert wedged == ["restarting"] * 3 + ["rebooting"]


def test_two_outages_are_not_added_up():
    ladder = Ladder(relaunch_s=5)
    ladder.climb(FULL, Unreachable(), 0)
    ladder.note_ready()
    assert ladder.climb(FULL, Unreachable(), 130).remedy == "unreachable"
