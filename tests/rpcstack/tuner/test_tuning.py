"""`tune` on a simulated farm, where each test says what a device makes of a candidate."""

import errno
import itertools
import subprocess
from collections import Counter
from random import Random

import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.api import UNLIMITED, Profile, faults
from harness.history.events import Logged
from rpcstack import events
from rpcstack.client import Devices, NoDevice, RemoteError, SessionTimeout
from rpcstack.host.linux import LinuxHost
from rpcstack.tasks import background
from rpcstack.tuner import Journal, RetryPolicy, Shape, is_reference, tune
from tests.simulated import simulate

FAIL = RemoteError("no such GPU")


class Run:
    """`behave(device, candidate, run)` gives the seconds that a run takes, or what it raises."""

    def __init__(self, count, candidates, behave, *, beside=None, give_up_s=1e9, **options):
        self.runs, self.error = [], None  # Each is (device, candidate, is a reference).
        self._behave, self._value = behave, options.pop("value", lambda seconds: seconds)
        options = {"build": self._build, "shape": Shape(measurers=count)} | options

        async def scenario(farm):
            self.devices = [await farm.add_device(profile=Profile()) for _ in range(count)]
            site, self._began = (await farm.start()).site, trio.current_time()
            devices = Devices(site.host, site.tracker_address, "board", give_up_s=give_up_s)
            async with background() as nursery:
                if beside:
                    nursery.start_soon(beside, farm, self.devices)
                with devices, trio.fail_after(5000):
                    try:
                        self.trials = await tune(
                            devices, candidates, measure=self._measure, **options
                        )
                    except NoDevice as error:
                        self.error = error
            self.took_s = self.now
            self._log = [one.entry for one in farm.recorder.events if isinstance(one, Logged)]

        findings = simulate(scenario)[1].findings
        assert not [one.evidence for one in findings if one.check.startswith("scenario")]

    @property
    def now(self):
        return trio.current_time() - self._began

    @property
    def outcomes(self):
        return [trial.outcome for trial in self.trials]

    @property
    def values(self):
        return {trial.value for trial in self.trials}

    @property
    def references(self):
        return Counter(device for device, _, is_one in self.runs if is_one)

    def logged(self, kind):
        return [entry for entry in self._log if isinstance(entry, kind)]

    async def _build(self, candidate):
        return candidate

    async def _measure(self, session, candidate):
        address = session.grant.address
        device = next(n for n, one in enumerate(self.devices) if one.is_at(address))
        self.runs.append((device, candidate, is_reference()))
        result = self._behave(device, candidate, self)
        if isinstance(result, Exception):
            raise result
        await trio.sleep(result)
        return self._value(result)


@pytest.mark.parametrize("count", [1, 2, 4, 8])
@pytest.mark.parametrize("noise", [0, 0.25])
def test_on_a_healthy_farm_references_are_few_and_noise_rests_nobody(count, noise):
    random = Random(count)
    run = Run(count, range(100 * count), lambda *_: random.uniform(1 - noise, 1 + noise))

    assert len(run.trials) < len(run.runs) <= 1.1 * len(run.trials)
    assert not run.logged(events.Resting)


def test_values_that_are_not_times_cost_no_references():
    assert not Run(3, range(100), lambda *_: 1).references


def test_a_long_first_candidate_does_not_make_references_dear():
    run = Run(2, range(1000), lambda device, candidate, run: 2.0 if candidate < 2 else 0.1)
    long = [candidate for _, candidate, is_one in run.runs if is_one and candidate < 2]
    assert len(long) <= 3 + 2  # For the first pace, and for each device's first check.
    assert run.references.total() <= 60


def throttled(device, candidate, run):
    return 3.0 if device == 0 else 1.0


@pytest.mark.parametrize(
    ("value", "seconds", "right"),
    [
        (lambda s: s * 1000, None, 1000),
        (lambda s: [s, s], lambda times: times[0], [1, 1]),
        (lambda s: 6 / s, lambda gflops: 6 / gflops, 6),
    ],
    ids=["milliseconds", "a list", "GFLOPS, explained"],
)
def test_a_slow_device_sets_no_record(value, seconds, right):
    run = Run(3, range(90), throttled, value=value, seconds=seconds)

    assert [trial.value for trial in run.trials] == [right] * 90
    assert [line.device for line in run.logged(events.Resting)] == [str(run.devices[0].address)]


def test_a_timeout_on_a_device_that_proves_slow_is_no_strike():
    def behave(device, candidate, run):
        if device or run.now < 5:
            return 1.0
        return 3.0 if run.runs[-1][2] else SessionTimeout("too slow", starved=False, told=True)

    assert Run(2, range(20), behave, retry=RetryPolicy(strikes=1)).outcomes == ["ok"] * 20


def test_a_short_kernel_is_compared_under_a_long_overhead():
    run = Run(3, range(60), lambda d, *_: 1.06 if d == 0 else 1.02, value=lambda s: round(s - 1, 2))
    assert run.values == {0.02}


def test_a_long_first_candidate_does_not_put_the_comparisons_off():
    def behave(device, candidate, run):
        if candidate < 2:
            return 5.0
        return 0.3 if device == 0 and 20 < run.now < 40 else 0.1

    assert Run(2, range(600), behave).values == {5.0, 0.1}


async def keep_one_device(farm, devices):
    async with farm.session(limit_s=UNLIMITED):
        await trio.sleep(150)


def test_a_device_that_another_client_keeps_holds_no_result_back():
    runs_at_record = []

    async def record(trial):
        runs_at_record.append(len(runs))

    def behave(device, candidate, run):
        runs.append(candidate)
        return 1.0

    runs = []
    Run(3, range(250), behave, beside=keep_one_device, record=record)
    assert max(runs - index for index, runs in enumerate(runs_at_record)) < 110


@pytest.mark.parametrize("firsts_s", [(17, 17, 17), (5, 11, 17)])
def test_another_client_keeps_three_of_four_devices_and_not_always_the_same(firsts_s):
    async def keep_one(farm, first_s):
        for for_s in itertools.chain([first_s], itertools.repeat(17)):
            async with farm.session(limit_s=30):
                await trio.sleep(for_s)

    async def keep_three(farm, devices):
        async with trio.open_nursery() as nursery:
            for first_s in firsts_s:
                nursery.start_soon(keep_one, farm, first_s)

    run = Run(4, range(64), lambda *_: 0.5, beside=keep_three)
    assert run.took_s < 1.3 * 32  # On the simulation's clock.


def test_a_later_reference_does_not_clear_a_device_whose_repeats_were_slow():
    def behave(device, candidate, run):
        if candidate >= 8 and device == slow and not failed and not run.runs[-1][2]:
            failed.append(candidate)
        return FAIL if candidate in failed else 3.0 if device == slow and not failed else 1.0

    failures = 0
    for slow in range(3):  # noqa: B007
        failed = []
        trials = Run(3, range(60), behave, beside=keep_one_device).trials
        assert [one.value for one in trials] == [None if n in failed else 1.0 for n in range(60)]
        failures += len(failed)
    assert failures == 2  # The other client keeps the third device.


def test_gflops_are_not_misread_as_times():
    assert not Run(3, range(90), throttled, value=lambda s: 6 / s).logged(events.Resting)


def test_one_hiccup_of_the_fast_device_does_not_excuse_the_slow_one():
    def behave(device, candidate, run):
        is_hiccup = device == 1 and run.runs[-1][2] and run.references[1] == 2
        return 3.0 if is_hiccup or (device == 0 and run.now > 5) else 1.0

    assert Run(2, range(100), behave).values == {1.0}


def test_a_slow_device_takes_over_when_the_fast_one_has_gone():
    async def unplug(farm, devices):
        await trio.sleep(20)
        await farm.inject(faults.PowerCut(), devices[1])

    run = Run(2, range(60), throttled, beside=unplug)

    assert run.outcomes == ["ok"] * 60
    assert len(run.logged(events.Returned)) == len(run.logged(events.PaceChanged)) == 1


def test_timings_of_a_device_that_leaves_unchecked_are_taken_again():
    async def unplug(farm, devices):
        await trio.sleep(15)
        await farm.inject(faults.PowerCut(), devices[0])

    run = Run(2, range(40), lambda d, c, run: 3.0 if d == 0 and run.now > 4 else 1.0, beside=unplug)
    assert run.values == {1.0}


def test_retries_are_prompt_and_on_different_devices():
    run = Run(2, range(21), lambda device, candidate, run: FAIL if candidate else 0, give_up_s=2)

    assert run.outcomes == ["ok"] + ["error"] * 20
    tries = sorted((candidate, device) for device, candidate, is_one in run.runs if not is_one)
    assert tries[1:] == [(candidate, device) for candidate in range(1, 21) for device in (0, 1)]
    assert run.took_s < 5  # On the simulation's clock.


def test_a_single_candidate_finds_the_one_device_that_works():
    assert Run(5, [0], lambda device, *_: 1 if device == 4 else FAIL).outcomes == ["ok"]


def test_a_window_that_ends_with_no_reference_stalls_nothing():
    shape = Shape(measurers=2, window=4)
    run = Run(2, range(8), lambda d, candidate, run: 1 if candidate == 5 else FAIL, shape=shape)
    assert [trial.unconfirmed for trial in run.trials] == [True] * 4 + [False] * 4


def test_failures_from_before_the_first_reference_cannot_convict():
    run = Run(1, range(5), lambda d, c, run: FAIL if len(run.runs) < 10 else 1)
    assert run.outcomes == ["ok"] * 5


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("error", [FAIL, FileNotFoundError("kernel.so")], ids=["remote", "local"])
def test_the_first_reference_goes_bad(count, error):
    def behave(device, candidate, run):
        if run.runs[-1][2] and candidate < count:
            return error
        return FAIL if candidate == 20 else 1.0

    run = Run(count, range(30), behave)

    assert run.outcomes == ["ok"] * 20 + ["error"] + ["ok"] * 9
    assert not run.trials[20].unconfirmed
    assert not run.logged(events.AllResting)


def test_every_reference_has_gone_bad_so_a_fresh_candidate_is_asked():
    def behave(device, candidate, run):
        return FAIL if candidate == 5 or (run.runs[-1][2] and candidate < 5) else 1

    run = Run(1, range(10), behave)

    assert run.outcomes == ["ok"] * 5 + ["error"] + ["ok"] * 4
    assert not run.logged(events.Resting)


def test_a_candidate_that_makes_each_device_sick_for_a_while_is_set_aside():
    sick_until = {0: 0, 1: 0}

    def behave(device, candidate, run):
        if candidate == 3:
            sick_until[device] = run.now + 5
        return FAIL if run.now < sick_until[device] else 1

    run = Run(2, range(6), behave)
    assert run.outcomes == ["ok"] * 3 + ["set-aside"] + ["ok"] * 2
    assert run.trials[3].unconfirmed


def test_a_resting_device_is_asked_ever_less_often_and_summarised():
    run = Run(2, range(200), lambda device, *_: FAIL if device == 0 else 1)
    ((sick, well),) = [line.devices for line in run.logged(events.RunEnded)[:1]]

    assert 5 < run.references[0] < 15
    assert (sick.trials, well.trials, well.failures) == (0, 200, 0)
    assert sick.rested_s > 190
    assert 1 <= len(run.logged(events.ReferenceFailed)) <= 2
    assert {line.device for line in run.logged(events.Retrying)} == {sick.device}


def test_give_up_s_ends_a_wait_for_resting_devices_and_says_why():
    run = Run(2, range(50), lambda d, c, run: FAIL if run.now > 5 else 1, give_up_s=60)
    assert "failed a reference: no such GPU" in str(run.error)


def test_the_journal_keeps_only_what_was_proved(tmp_path):
    def tune_with(behave):
        return Run(1, range(4), behave, journal=Journal(tmp_path / "journal", int))

    assert all(trial.unconfirmed for trial in tune_with(lambda *_: FAIL).trials)
    repaired = tune_with(lambda device, candidate, run: FAIL if candidate == 2 else 1)
    resumed = tune_with(None)

    assert repaired.outcomes == ["ok", "ok", "error", "ok"]
    assert (resumed.trials, resumed.runs) == (repaired.trials, [])


class Interrupted(Exception):
    pass


def interrupt(journal, count, behave, after, **options):
    """Return the candidates that it had measured."""
    measured = set()

    def behave_until_then(device, candidate, run):
        if len(run.runs) > after and not is_reference():
            raise Interrupted
        measured.add(candidate)
        return behave(device, candidate, run)

    with pytest.raises(AssertionError, match="Interrupted"):
        Run(count, range(200), behave_until_then, journal=journal, **options)
    return measured


@pytest.mark.parametrize("window", [1024, 16])
def test_an_interrupted_run_repeats_little(tmp_path, window):
    journal = Journal(tmp_path / "journal", float)
    measured = interrupt(journal, 8, lambda *_: 0.1, after=160)
    resumed = Run(8, range(200), lambda *_: 0.1, journal=journal, shape=Shape(1, 8, window=window))
    repeated = [one for _, one, is_one in resumed.runs if one in measured and not is_one]

    assert (len(measured) > 150, resumed.values) == (True, {0.1})
    assert len(repeated) <= len(measured) / 5 or window == 16  # That one must only not stall.


def test_saved_timings_that_were_false_are_not_kept_though_their_device_is_mended(tmp_path):
    journal = Journal(tmp_path / "journal", float)
    interrupt(journal, 3, lambda d, c, run: 0.3 if d == 0 and run.now > 0.8 else 0.1, after=40)
    with journal.open("board", range(200)):
        assert {trial.value for _, trial in journal.held()} == {0.1, 0.3}

    assert Run(3, range(200), lambda *_: 0.1, journal=journal).values == {0.1}
    with journal.open("board", range(200)) as finished:
        assert (len(finished), journal.held()) == (200, [])


def test_a_kernels_text_reaches_the_log_with_no_control_characters(caplog):
    LinuxHost().log(events.Retrying(1, "oops\x1b[2J\nWARNING forged", "pi-1"))
    assert caplog.messages == ["trying trial 1 again after pi-1: oops\\x1b[2J\\nWARNING forged"]


def wrapped(cause):
    error = RuntimeError("the build failed")
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    ("error", "is_the_hosts"),
    [
        (ValueError("no such tile"), False),
        (FileNotFoundError(errno.ENOENT, "No such file or directory"), False),
        (subprocess.CalledProcessError(1, "cc", stderr=b"error: expected ';'"), False),
        (OSError(errno.ENOSPC, "full"), True),
        (wrapped(OSError(errno.EMFILE, "Too many open files")), True),
        (MemoryError(), True),
        (subprocess.CalledProcessError(1, "cc", stderr=b"ld: No space left on device"), True),
        (subprocess.CalledProcessError(-9, "cc"), True),
    ],
    ids=str,
)
def test_a_failed_build_is_kept_unless_the_host_caused_it(tmp_path, error, is_the_hosts):
    async def build(candidate):
        if candidate == 1:
            raise error

    journal = Journal(tmp_path / "journal", int)
    first = Run(1, range(3), lambda *_: 1, build=build, journal=journal)
    resumed = Run(1, range(3), lambda *_: 1, journal=journal)

    assert first.outcomes == ["ok", "build-failed", "ok"]
    assert first.trials[1].error.startswith(type(error).__name__)
    assert bool(first.logged(events.Unconfirmed)) == is_the_hosts
    assert resumed.outcomes[1] == ("ok" if is_the_hosts else "build-failed")


def test_a_builder_that_waits_for_the_last_result_gets_it():
    recorded = []

    async def build(candidate):
        while len(recorded) < candidate:
            await trio.sleep(1)
        return candidate

    async def record(trial):
        recorded.append(trial.outcome)

    Run(2, range(3), lambda d, c, run: 1.0 if c else FAIL, build=build, record=record)
    assert recorded == ["error", "ok", "ok"]


SPELL = st.tuples(st.sampled_from(["well", "sick", "slow"]), st.integers(0, 30))


@settings(max_examples=40)
@given(
    spells=st.lists(SPELL, max_size=3),
    bad=st.sets(st.integers(0, 39), max_size=10),
    measurers=st.integers(1, 5),
    window=st.sampled_from([12, 1024]),
)
def test_any_lasting_ailments_beside_one_sound_device(spells, bad, measurers, window):
    def behave(device, candidate, run):
        ailment, since = [*spells, ("well", 0)][device]
        ailment = ailment if run.now >= since else "well"
        return FAIL if ailment == "sick" or candidate in bad else 1.6 if ailment == "slow" else 1.0

    run = Run(len(spells) + 1, range(40), behave, shape=Shape(measurers=measurers, window=window))
    assert [trial.value for trial in run.trials] == [None if n in bad else 1 for n in range(40)]
