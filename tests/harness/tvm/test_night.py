"""From a tracker's record to the report of a night."""

from datetime import datetime

import msgspec
import pytest
from playwright.sync_api import expect

from benchmarks.recorded_night import Farm
from harness.errors import WrongUse
from harness.tvm.night import read_night
from rpcstack.protocol import record as r
from tests.daemons import command
from tests.harness.pages import each_screen, vet_page

MARKUP = "<img src=x onerror=alert(1)></script>|[a](b)"


def write(path, *entries):
    """Their times are in seconds."""
    with path.open("wb") as file:
        for entry in r.Header(0, r.FORMAT), *entries:
            entry = msgspec.structs.replace(entry, ms=1_800_000_000_000 + int(entry.ms * 1000))
            file.write(msgspec.json.encode(entry) + b"\n")
    return path


@pytest.fixture
def account(tmp_path):
    def account(*entries, down=(0, 0), since=None):
        beats = [r.Tracker(t, "up") for t in range(10, 1001, 10) if not down[0] <= t <= down[1]]
        entries = sorted([r.Tracker(0, "started"), *entries, *beats], key=lambda entry: entry.ms)
        night = read_night(write(tmp_path / "farm.jsonl", *entries), since)
        return {one.name: (one.failures, one.lost_s, one.longest_outage_s) for one in night.devices}

    return account


def presence(t, change, device="a:1"):
    return r.Presence(t, device, "board", change)


@pytest.mark.slow
@pytest.mark.long
def test_a_real_farms_counts_are_what_was_injected(daemons):
    farm = Farm(daemons)
    farm.run(minutes=0)
    farm.tracker.process.terminate()
    farm.tracker.process.wait()
    night = read_night(farm.record)

    assert {one.key: one.failures for one in night.devices} == farm.injected
    assert {one.key: one.sessions for one in night.devices} == farm.sessions
    assert (night.devices[0].key, night.tracker_restarts, night.gaps) == ("flaky", 1, [])


def test_the_java_servers_reconnections_are_no_outages(account):
    blinks = [
        presence(t + late, change)
        for t in range(1, 9)
        for late, change in ((0, "left"), (0.01, "joined"))
    ]
    assert account(presence(0, "joined"), *blinks) == {"a:1": ({}, 0, 0)}


def test_one_freeze_is_one_outage(account):
    changes = (10, "fell silent"), (40, "spoke again"), (40, "left"), (41, "joined")
    found = account(presence(0, "joined"), *(presence(*one) for one in changes))
    assert found == {"a:1": ({"silence": 1}, 31, 31)}


def test_a_stock_server_on_its_next_port_is_the_same_device(account):
    found = account(
        *(presence(0, "joined", f"a:{port}") for port in (1, 5)),
        presence(10, "left"),
        presence(15, "joined", "a:2"),
        presence(20, "joined", "a:6"),
    )
    assert found == {"a:1": ({"disconnect": 1}, 5, 5), "a:5": ({}, 0, 0), "a:6": ({}, 0, 0)}


def test_only_a_device_that_does_not_return_is_blamed_for_the_trackers_restart(account):
    found = account(
        *(presence(0, "joined", name) for name in ("a:1", "b:1")),
        *(presence(100, "left", name) for name in ("a:1", "b:1")),
        r.Tracker(100, "stopped"),
        r.Tracker(400, "started"),
        presence(405, "joined"),
        down=(100, 400),
    )
    assert found == {"b:1": ({"disconnect": 1}, 600, 600), "a:1": ({}, 0, 0)}


def test_counts_go_on_across_launchers_and_those_before_the_record_are_left_out(account):
    found = account(
        presence(0, "joined"),
        r.Status(0, "a:1", "first", "boot", {"timeout": 50}, restarts=7),
        r.Grant(10, "a:1", "board", "me"),
        r.Status(20, "a:1", "first", "boot", {"timeout": 51}, restarts=7),
        r.Status(30, "a:1", "second", "boot", {"timeout": 1}),
        r.Status(40, "a:1", "third", "other boot"),
    )
    assert found == {"a:1": ({"timeout": 2, "restart": 1, "reboot": 1}, 10, 0)}


def test_a_frozen_server_that_is_replaced_on_the_next_port_is_the_same_device(account):
    found = account(
        presence(0, "joined"),
        *(presence(10, "fell silent"), presence(20, "joined", "a:2"), presence(30, "left")),
        *(presence(100, "fell silent", "a:2"), presence(105, "joined", "a:2")),
        *(presence(200, "joined"), presence(900, "left")),  # A second server takes the first port.
    )
    assert found == {"a:1 (2)": ({"disconnect": 1}, 100, 100), "a:1": ({"silence": 2}, 15, 10)}


@pytest.mark.parametrize("ending", [[], [presence(1000, "left"), r.Tracker(1000, "stopped")]])
def test_a_stock_server_that_never_offers_itself_again(account, ending):
    grants = [r.Grant(t, "a:1", "board", "me") for t in (1, 5, 10)]
    ending = [msgspec.structs.replace(one, ms=1000.001) for one in ending]
    ((failures, lost_s, _),) = account(presence(0, "joined"), *grants, *ending).values()
    assert (failures, round(lost_s)) == ({"no new offer": 1}, 990)


def test_a_session_that_ends_in_a_disconnect_is_lost_time(account):
    found = account(
        r.Grant(10, "a:1", "board", "me"), presence(610, "left"), presence(640, "joined")
    )
    assert found == {"a:1": ({"disconnect": 1}, 630, 30)}


def test_each_reason_of_a_gateways_counts_once_even_across_the_trackers_kill(account):
    def status(t, out):
        return r.Status(t, "a:1", "one", out=out)

    found = account(
        *(presence(0, "joined"), status(0, ""), presence(10, "left"), presence(10, "joined")),
        *(status(11, "restarting"), status(20, "unreachable"), status(90, "quarantined")),
        *(r.Tracker(200, "started"), presence(201, "joined"), status(201, "quarantined")),
        down=(105, 200),
    )
    assert found == {"a:1": ({"unreachable": 1, "quarantined": 1}, 889, 800)}


def test_a_clock_that_is_set_costs_no_device_any_time(tmp_path):
    entries = (
        r.Tracker(0, "started"),
        presence(1, "left"),
        r.Tracker(3, "up"),
        presence(90_000, "joined"),
    )
    night = read_night(write(tmp_path / "farm.jsonl", *entries))
    assert (night.devices[0].lost_s, "The clock was set" in night.gaps[0]) == (2, True)


def test_since_leaves_out_what_came_before(account):
    found = account(
        *(presence(0, "joined", name) for name in ("a:1", "retired:1")),
        *(r.Status(t, "a:1", "one", failures={"crash": t}) for t in (0, 5)),
        presence(20, "left", "retired:1"),
        r.Status(600, "a:1", "one", failures={"crash": 6}),
        since=datetime.fromtimestamp(1_800_000_500),
    )
    assert found == {"a:1": ({"crash": 1}, 0, 0)}


def test_rotated_parts_torn_lines_and_a_line_that_is_being_written(tmp_path):
    write(tmp_path / "farm.jsonl.2", r.Tracker(0, "started"), r.Grant(1, "a:1", "board", "me"))
    with write(tmp_path / "farm.jsonl.1", r.Grant(2, "a:1", "board", "me")).open("a") as file:
        file.write('{"event":"gra\n')
    with write(tmp_path / "farm.jsonl", r.Dropped(3, 9), r.Grant(3, "a:1", "board", "me")).open(
        "a"
    ) as file:
        file.write('{"event":"grant","ms":18')
    ran = command("rpcharness", "report", *tmp_path.glob("farm*"), cwd=tmp_path)

    assert ran.returncode == 0
    assert ran.stdout.startswith("3 sessions on 1 device in 3.0 s. The tracker saw no trouble.")
    assert "could not write 9 entries" in ran.stdout
    assert "1 line(s) are torn" in ran.stdout
    assert command("rpcharness", "report", "farm.jsonl", cwd=tmp_path).stdout == ran.stdout


def test_a_later_format_is_refused(tmp_path):
    (path := tmp_path / "farm.jsonl").write_text('{"event":"header","ms":1,"format":2}\n')
    with pytest.raises(WrongUse, match="it has format 2"):
        read_night(path)


@each_screen
def test_the_page(visit, tmp_path, width, scheme):
    entries = [r.Tracker(0, "started"), presence(0, "joined"), presence(0, "joined", MARKUP)]
    entries += [r.Status(0, MARKUP, "one"), r.Request(1, MARKUP, MARKUP, 3)]
    entries += [r.Grant(t, "a:1", "board", "me") for t in range(2, 50)]
    entries += [r.Status(50, MARKUP, "one", failures={MARKUP: 2}, last_failure=MARKUP)]
    entries += [presence(60, "left", MARKUP), r.Tracker(100, "stopped")]
    command(
        "rpcharness", "report", write(tmp_path / "farm.jsonl", *entries), f"--report={tmp_path}"
    )
    page = visit(tmp_path)
    vet_page(page, width, scheme)

    expect(page.locator(".headline")).to_contain_text(f"the worst was {MARKUP}, which lost 40.0 s")
    expect(page.locator(".devices th b")).to_have_text([MARKUP, "a:1"])
    expect(page.locator(".chart .lane")).to_have_count(3)
    expect(page.locator(".chart")).to_contain_text("0 to 3")
    expect(page.get_by_role("heading", name="What a tracker cannot know")).to_be_visible()
    expect(page.locator("img")).to_have_count(0)
    assert not set("<[") & set((tmp_path / "summary.md").read_text())
