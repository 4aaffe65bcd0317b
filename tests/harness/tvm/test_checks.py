"""No pass without evidence. That each check catches real defects is shown by the seeded ones."""

import re
from pathlib import Path

import pytest
from msgspec import structs

from harness.api import HELD, Fault, Flags, History, Kernel, Step, check, events, faults
from harness.checks.death import job_is_dead
from harness.history.events import ResourceCount
from harness.kernels.library import good, hang, timed
from harness.tvm.checks import CHECKS
from harness.tvm.checks.answers import client_told_why
from rpcstack.protocol.endings import Exit, Expired, recognise
from tests.simulated import simulate


def verdicts(findings):
    return {finding.check: finding.verdict for finding in findings}


async def eventful(farm):
    device = await farm.add_device(flags=Flags(grace=2))
    await farm.tune([good, hang, timed(1)])
    async with farm.session():
        queue = await farm.inject(faults.Queue((1, 2)), device)
    await queue.heal()
    await farm.inject(faults.BadGreeting("client:guess"), device)
    await farm.reboot(device)


@pytest.fixture(scope="module")
def sound():
    return simulate(eventful)[1]


def test_every_check_has_evidence_in_a_sound_run(sound):
    assert set(verdicts(sound.findings).values()) == {"held"}


def test_an_empty_history_passes_no_check(sound):
    empty = History(sound.history.target, [])
    assert {one(empty).verdict for one in CHECKS} == {"not applicable"}


TAMPERING = {
    "deadline kept": (events.JobEnded, {"silent": True}),
    "job is dead": (events.JobSeen, {"alive": (5,), "t": 900.0}),
    "no false kill": (events.JobEnded, {"outcome": "timeout"}),
    "client told why": (events.JobEnded, {"answer": 1}),
    "counter resets": (events.SessionOpened, {"counter": 5}),
    "registers again": (events.OldKeyTried, {"refused": False}),
    "one at a time": (events.Granted, {"match_key": "same"}),
    "queue is true": (events.QueueAwaited, {"seen": (1, 1, 1)}),
    "tuning continues": (events.TrialRecorded, {"run": -1}),
    "once, in order": (events.TrialRecorded, {"answer": 1}),
    "blame is right": (events.TrialRecorded, {"outcome": "crash"}),
    "timings are true": (events.TrialRecorded, {"seconds": 1.5}),
    "nothing leaks": (events.CensusTaken, {"found": ResourceCount(files=99)}),
    "intruders are refused": (events.Intruded, {"was_refused": False}),
    "turns are fair": (events.Queued, {"priority": 1}),
    "retries keep to policy": (events.JobEnded, {"blamed": False}),
    "flags are obeyed": (events.DeviceAdded, {"flags": Flags(custom_addr="192.0.2.1")}),
    "ledger adds up": (events.ProcessChanged, {"state": "running"}),
}


@pytest.mark.parametrize("name", TAMPERING)
def test_each_check_notices_a_history_that_breaks_it(sound, name):
    kind, changes = TAMPERING[name]
    tampered = [
        structs.replace(one, **changes) if isinstance(one, kind) else one
        for one in sound.history.events
    ]
    finding = next(one for one in CHECKS if one.name == name)(
        History(sound.history.target, tampered)
    )
    assert finding.verdict == "violated"
    assert finding.evidence
    assert finding.advice


def test_a_second_session_beside_a_hang_is_noticed(sound):
    hung = next(job for job in sound.history.jobs if job.ended.outcome == "timeout").session
    beside = structs.replace(hung, t=hung.t + 2, began_at=hung.t + 1, session=-1, match_key="x")
    history = History(sound.history.target, [*sound.history.events, beside])
    assert verdicts(one(history) for one in CHECKS)["one at a time"] == "violated"


def test_beats_that_rise_after_a_jobs_death_are_noticed(sound):
    dead = sound.history.of(events.JobSeen)[0]
    looks = [structs.replace(dead, t=900.0 + more, beats=dead.beats + more) for more in (0, 1)]
    for count, verdict in (1, "held"), (2, "violated"):
        history = History(sound.history.target, [*sound.history.events, *looks[:count]])
        assert verdicts(one(history) for one in CHECKS)["job is dead"] == verdict


@pytest.mark.parametrize(("extra", "verdict"), [((), "held"), (("sessions",), "violated")])
def test_the_connection_of_a_driver_that_still_waits_is_no_leak(sound, extra, verdict):
    target = structs.replace(sound.history.target, capabilities=("local", *extra))
    one_more = events.CensusTaken(900, "board-1", ResourceCount(descriptors=1), ResourceCount(), "")
    silent = [
        structs.replace(one, silent=True) if isinstance(one, events.JobEnded) else one
        for one in sound.history.events
    ]
    history = History(target, [*silent, one_more])
    assert verdicts(one(history) for one in CHECKS)["nothing leaks"] == verdict


def test_a_device_that_opens_sessions_but_fails_them_has_not_healed():
    async def scenario(farm):
        (await farm.add_device()).machine.limit_files(0)

    assert verdicts(simulate(scenario)[1].findings)["registers again"] == "violated"


def test_a_missing_capability_is_not_applicable(sound):
    plain = History(structs.replace(sound.history.target, capabilities=()), sound.history.events)
    assert verdicts(one(plain) for one in CHECKS)["counter resets"] == "not applicable"


class Dud(Fault):
    async def strike(self, scene):
        await scene.hold()


@pytest.mark.parametrize("fault", [Dud(), faults.Reset("clients"), faults.KillJob()], ids=str)
def test_a_fault_that_hit_nothing_is_inconclusive(fault):
    async def scenario(farm):
        await farm.inject(fault, await farm.add_device())

    farm, judged = simulate(scenario)
    assert verdicts(judged.findings)["faults fired"] == "inconclusive"
    assert judged.result(farm, "", "", "").outcome == "inconclusive"


def test_a_faulty_kernel_that_never_ran_is_inconclusive(sound):
    unseen = [
        structs.replace(one, beats=0) if isinstance(one, events.JobSeen) else one
        for one in sound.history.events
    ]
    history = History(sound.history.target, unseen)
    assert verdicts(one(history) for one in CHECKS)["faults fired"] == "inconclusive"


def test_a_check_that_crashes_is_inconclusive(sound):
    @check("mine")
    def mine(history):
        yield HELD
        raise KeyError("oops")

    assert mine(sound.history).verdict == "inconclusive"
    assert "oops" in mine(sound.history).evidence[0].text


def test_a_control_that_provokes_nothing_is_inconclusive():
    async def scenario(farm):
        await farm.add_device()
        farm.expect_violations("job is dead")

    assert verdicts(simulate(scenario)[1].findings)["negative control"] == "inconclusive"


def test_a_kernel_that_outlasts_its_limit_without_hanging_may_time_out():
    async def scenario(farm):
        await farm.add_device()
        run = await farm.tune([Kernel("too slow", (Step("sleep", 15),))])
        assert run.outcomes == ["timeout"]

    farm, judged = simulate(scenario)
    assert judged.result(farm, "", "", "").outcome == "held"


def test_a_remote_hang_whose_beat_file_has_gone_is_in_doubt():
    async def scenario(farm):
        await farm.add_device()
        await farm.attempt(hang)

    history = simulate(scenario)[1].history
    remote = structs.replace(history.target, capabilities=("sessions",))
    wiped = [
        structs.replace(one, beats=0) if isinstance(one, events.JobSeen) else one
        for one in history.events
    ]
    assert job_is_dead(History(remote, history.events)).verdict == "held"
    assert job_is_dead(History(remote, wiped)).verdict == "inconclusive"


def test_a_fault_that_met_nothing_has_not_fired():
    async def scenario(farm):
        device = await farm.add_device()
        await farm.inject(faults.ResetsOnExit(1), device)
        async with farm.during(faults.Delay("clients", 0.1), device):
            await farm.tune([good])
        async with farm.during(faults.Delay("tracker", 0.1), device):
            await (await farm.inject(faults.Partition("tracker"), device, for_s=0)).wait()

    history = simulate(scenario)[1].history
    assert [bool(fault.evidence) for fault in history.faults] == [False, True, False, False]


def test_a_reset_on_exit_fires_when_it_resets():
    async def scenario(farm):
        await farm.inject(faults.ResetsOnExit(1), await farm.add_device(on_timeout="exit"))
        await farm.attempt(hang)
        await farm.attempt(good)

    assert verdicts(simulate(scenario)[1].findings)["faults fired"] == "held"


def test_the_page_that_the_advice_names_has_words_that_satisfy_its_check():
    page = Path(__file__).parents[3] / re.search(r"docs/\w+\.md", client_told_why.advice)[0]
    texts = re.findall(r"`(RPC\w+Error: [^`]*)`", page.read_text())
    endings = [recognise(text) for text in texts if "Lost" not in text]  # Only a gateway's.
    assert endings == [Exit(3), Exit(-11), Expired()]
