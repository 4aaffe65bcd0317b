"""The planner alone, with no clock, no network and no tasks: each test tells it the time."""

import heapq
from collections import deque
from itertools import pairwise
from random import Random

import pytest

from rpcstack import events
from rpcstack.client import RemoteError, SessionTimeout
from rpcstack.protocol.address import Address
from rpcstack.protocol.tracker import ServerInfo, Summary
from rpcstack.tuner.actions import Finish, Hold, Terms
from rpcstack.tuner.planner import Planner
from rpcstack.tuner.retry import Batch, Candidate, RetryPolicy

OVERHEAD_S = 0.01
AT_ONCE = 0.02  # As after a failed GPU launch.


class Night:
    """Plays tracker and devices. `run(device, now)` gives a job's time, or what it raises."""

    def __init__(self, count, trials, run, *, is_free=lambda device, now: True, measurers=None):
        self.now, self.log, self.references, self.tries = 0.0, [], 0, 0
        self.trials, self.finished_at, self._run = {}, {}, run
        terms = Terms("board", measurers or count, 5, 15, seconds=lambda value: value)
        self._planner = planner = Planner(terms, self.now)
        servers = [ServerInfo("server:board", ("::1", n), name=f"pi-{n}") for n in range(count)]
        self._devices = [planner.roster[Address(*server.addr)] for server in servers]
        planner.roster.read(Summary({}, servers), self._devices[0], self.now)
        batch, self._queue, self._running = Batch(is_full=True), deque(range(count)), []
        for index in range(trials):
            planner.add(Candidate(index, None, batch, RetryPolicy()), self.now)
        while len(self.trials) < trials and self.now < 5000:
            for number in [one for one in self._queue if is_free(one, self.now)]:
                if len(planner.jobs) < terms.measurers:
                    self._grant(number)
            self._await_an_end()
            planner.review(self.now)
            self._act()

    def _grant(self, number):
        planner, device = self._planner, self._devices[number]
        job = planner.take_job(device, self.now)
        planner.roster.reached(device, self.now)
        self._queue.remove(number)
        if not job:
            self._queue.append(number)
            return
        planner.began(job, self.now)
        self.references += job.is_reference
        self.tries += not job.is_reference
        result = self._run(number, self.now)
        took_s = OVERHEAD_S + (0 if isinstance(result, Exception) else result)
        heapq.heappush(self._running, (self.now + took_s, number, job, result))

    def _await_an_end(self):
        if not self._running or self._running[0][0] > self.now + 0.5:
            self.now += 0.5
            return
        self.now, number, job, result = heapq.heappop(self._running)
        ending = self._planner.failed if isinstance(result, Exception) else self._planner.succeeded
        ending(job, result, self.now)
        self._queue.append(number)

    def _act(self):
        while self._planner.actions:
            match self._planner.actions.popleft():
                case Finish(candidate, trial):
                    assert candidate.index not in self.trials
                    self.trials[candidate.index] = trial
                    self.finished_at[candidate.index] = self.now
                case Hold():
                    pass
                case event:
                    self.log.append(event)

    @property
    def values(self):
        return {trial.value for trial in self.trials.values()}

    @property
    def rested(self):
        return sorted(
            int(line.device.removeprefix("pi-")[0]) for line in self.logged(events.Resting)
        )

    @property
    def waste(self):
        return (self.references + self.tries) / len(self.trials) - 1

    @property
    def longest_silence_s(self):
        """Between results, as they leave in order."""
        moments = [0]
        for index in sorted(self.finished_at):
            moments.append(max(moments[-1], self.finished_at[index]))
        return max(later - earlier for earlier, later in pairwise(moments))

    def logged(self, kind):
        return [line for line in self.log if isinstance(line, kind)]


def steady(*seconds):
    return lambda device, now: seconds[device]


def changing(before, at, after):
    return lambda device, now: (after if now >= at else before)[device]


@pytest.mark.parametrize(
    ("speeds", "kept", "rested"),
    [
        ((AT_ONCE, 1, 1, 1), 1, [0]),
        ((1, 1, 0.1), 1, [2]),
        ((1, 1.6, 1.6, 1.6), 1.6, [0]),
        ((1, 10, 1), 1, [1]),
        ((1, 3), 1, [1]),
        ((AT_ONCE, 1), 1, [0]),
        ((3, 1, 0.1), 1, [0, 2]),
        ((0.5, 0.5, 1, 1), 0.5, [2, 3]),
        ((AT_ONCE, AT_ONCE, 1), AT_ONCE, [2]),  # Nothing tells this from one very slow device.
    ],
    ids=str,
)
def test_devices_that_differ_from_the_start(speeds, kept, rested):
    night = Night(len(speeds), 100, steady(*speeds))
    assert (len(night.trials), night.values, night.rested) == (100, {kept}, rested)


@pytest.mark.parametrize("wrong", [AT_ONCE, 0.5, 3])
@pytest.mark.parametrize(("count", "broken"), [(4, 1), (4, 3), (2, 1)])
def test_devices_that_change_lose_to_one_that_has_not_however_many_they_are(count, broken, wrong):
    after = [wrong] * broken + [1] * (count - broken)
    night = Night(count, 300, changing([1] * count, 25, after))

    assert (len(night.trials), night.values, night.rested) == (300, {1}, list(range(broken)))
    assert {line.device for line in night.logged(events.Retrying)} <= {
        line.device for line in night.logged(events.Resting)
    }


@pytest.mark.parametrize("count", [1, 3])
def test_a_farm_whose_kernels_all_return_at_once_is_waited_for(count):
    night = Night(count, 200, lambda device, now: AT_ONCE if 30 < now < 300 else 1)

    assert (len(night.trials), night.values) == (200, {1})
    assert len(night.logged(events.AllResting)) == 1


@pytest.mark.parametrize("factor", [0.5, 3, 10])
def test_a_farm_that_changes_as_one_goes_on_and_may_change_back(factor):
    night = Night(3, 1400, lambda device, now: factor if 30 < now < 200 else 1)

    assert len(night.trials) == 1400
    assert [line.factor for line in night.logged(events.PaceChanged)] == [factor, 1 / factor]


def test_a_false_device_does_not_take_over_when_the_others_slow_down():
    night = Night(3, 200, changing((AT_ONCE, 1, 1), 30, (AT_ONCE, 2, 2)))
    assert (len(night.trials), night.values) == (200, {1, 2})


def test_a_slow_drift_does_not_carry_the_pace_along():
    night = Night(3, 3000, lambda device, now: 1 + now / 1000 * (device == 0))
    assert (max(night.values) < 1.5, night.rested[0]) == (True, 0)


def test_a_first_run_that_is_cold_sets_no_pace():
    night = Night(1, 50, lambda device, now: 0.1 if now else 2)
    assert (len(night.trials), night.values, night.rested) == (50, {0.1}, [])


def test_timings_are_taken_again_if_the_trouble_ends_in_the_middle_of_their_check():
    # The first pace takes three runs, and the next check comes after 20 trials.
    seconds = iter([0.1] * (3 + 10) + [0.3] * (10 + 2))
    night = Night(1, 100, lambda *_: next(seconds, 0.1))
    assert (night.values, night.rested) == ({0.1}, [])


def test_the_first_free_device_is_the_false_one():
    night = Night(4, 100, steady(AT_ONCE, 1, 1, 1), is_free=lambda n, now: n == 0 or now > 17)
    assert (night.values, night.rested) == ({1}, [0])


def test_devices_that_come_late_outvote_the_first():
    night = Night(4, 300, steady(1, 1.6, 1.6, 1.6), is_free=lambda n, now: n == 0 or now > 60)

    assert [line.factor for line in night.logged(events.PaceChanged)] == [1.6]
    assert night.trials[299].value == 1.6


def every_17_s(device, now):
    """Another client keeps all but the first, and lets go between its sessions."""
    return device == 0 or now % 17 < 0.6


def test_devices_that_another_client_keeps_cost_little():
    assert Night(4, 64, steady(*[0.5] * 4), is_free=every_17_s).now < 1.2 * 32


@pytest.mark.parametrize(("slowed", "repeats"), [(1, range(1, 2)), (3, range(3, 20))])
def test_a_device_that_is_taken_away_has_its_last_timing_repeated(slowed, repeats):
    run = changing((1, 1), 5, (1, slowed))
    night = Night(2, 40, run, is_free=lambda device, now: device == 0 or now < 12)
    assert (night.values, night.tries - 40 in repeats) == ({1}, True), night.tries


def test_a_run_ends_though_every_device_is_hard_to_get():
    night = Night(3, 20, steady(1, 1, 1), is_free=lambda n, now: (now + 13 * n) % 40 < 0.6)
    assert len(night.trials) == 20


@pytest.mark.parametrize("seconds", [0.1, 1, 5])
@pytest.mark.parametrize(
    ("count", "options"),
    [
        (1, {}),
        (8, {}),
        (4, {"measurers": 1}),
        (4, {"is_free": every_17_s}),
        (2, {"is_free": lambda device, now: device == 0 or now < 12}),
    ],
    ids=["alone", "eight", "one measurer", "shared", "taken away"],
)
def test_results_never_stop_for_30_s(count, options, seconds):
    night = Night(count, 300, lambda *_: seconds, **options)
    assert (len(night.trials), night.longest_silence_s < 30) == (300, True), night.longest_silence_s


NOISE = {
    "25%": lambda random: random.uniform(0.75, 1.25),
    # 10 ms, and now and then a wait for a core.
    "a busy machine": lambda random: 0.01 + (random.random() < 0.5) * random.expovariate(100),
    "hiccups": lambda random: 0.3 if random.random() < 0.03 else 0.1,
}


@pytest.mark.parametrize("noise", NOISE)
@pytest.mark.parametrize("count", [1, 2, 4])
def test_noise_costs_a_healthy_farm_little(count, noise):
    randoms = [Random(seed) for seed in range(10)]
    nights = [Night(count, 400, lambda *_, r=r: NOISE[noise](r)) for r in randoms]

    assert sum(night.waste for night in nights) / len(nights) < 0.1
    assert [night.rested for night in nights] == [[]] * len(nights)


@pytest.mark.parametrize("noise", NOISE)
@pytest.mark.parametrize("factor", [0.1, 5])
def test_noise_hides_no_broken_device(noise, factor):
    random = Random(0)
    night = Night(4, 400, lambda device, now: NOISE[noise](random) * (1 if device else factor))
    assert {trial.device for trial in night.trials.values()} == {f"[::1]:{n}" for n in (1, 2, 3)}


def test_a_full_disk_is_a_loss_at_any_step():
    full = RemoteError("tar: lib0.o: Cannot write: No space left on device")
    assert not full.implicates_candidate
    assert not RemoteError("OSError: [Errno 24] Too many open files").implicates_candidate
    assert RemoteError("no space for the tile").implicates_candidate
    assert SessionTimeout("", starved=False, told=True).implicates_candidate
