"""From a tracker's record to the report of a night."""

import msgspec
import pytest
from playwright.sync_api import expect

from benchmarks.recorded_night import Farm
from harness.errors import WrongUse
from harness.records import read_night
from rpcstack.protocol import record as r
from tests.daemons import command
from tests.harness.report.pages import each_screen, vet_page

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
    def account(*entries):
        entries = r.Tracker(0, "started"), *entries, r.Tracker(1000, "up")
        night = read_night(write(tmp_path / "farm.jsonl", *entries))
        return {one.name: (one.failures, one.lost_s, one.longest_outage_s) for one in night.devices}

    return account


def presence(t, change, device="a:1"):
    return r.Presence(t, device, "board", change)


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
    assert ran.stdout.startswith("3 sessions on 1 device in 3.0 s, with no trouble")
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
