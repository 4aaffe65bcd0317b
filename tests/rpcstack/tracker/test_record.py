"""What a real tracker records, serves as metrics, and shows of who holds a device."""

import json
import os
import shutil
import socket
import subprocess
import urllib.error
import urllib.request
from collections import Counter
from contextlib import suppress

import pytest
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.wire import Peer, pump_grants
from harness.tvm.night import read_night
from rpcstack.client import RpcError
from rpcstack.host.linux.record_file import RecordFile
from rpcstack.protocol import record
from tests.daemons import call, command, need_programs, summary, until

HANG, CRASH = "import time\ndef f(): time.sleep(60)", "import os\ndef f(): os.abort()"
EXIT, STARVE = "import os\ndef f(): os._exit(3)", "def f(): return 9 ** 9 ** 9"


def entries(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def stop(daemon):
    daemon.process.terminate()
    assert daemon.process.wait() == 0


def test_it_has_each_request_wait_and_grant_and_no_match_key(daemons, tmp_path):
    tracker = daemons.tracker("--record=farm.jsonl")
    server, client, quitter = (Peer(tracker.address) for _ in range(3))
    for peer in client, quitter:
        peer.send([4, "board", "ann", 1])
        peer.ask([1])
    server.ask([5, {"key": "server:board", "addr": [None, 7]}])
    server.ask([3, "board", [7, "board:SECRET"]])
    quitter.close()
    until(lambda: not summary(tracker.address).queue("board").pending)
    shown = command("rpcstack", "query", f"--tracker={tracker.address}").stdout
    server.ask([3, "board", [7, "board:SECRET-2"]])
    assert summary(tracker.address).server_info[0].holder is None
    stop(tracker)

    found = entries(tmp_path / "farm.jsonl")
    assert [(one["event"], one.get("pending")) for one in found[:8]] == [
        *[("header", None), ("tracker", None), ("request", 1), ("request", 2)],
        *[("presence", None), ("grant", 1), ("abandoned", None), ("offer", None)],
    ]
    assert (found[5]["device"], found[5]["client"]) == ("127.0.0.1:7", "ann@127.0.0.1")
    assert "SECRET" not in (tmp_path / "farm.jsonl").read_text()
    assert "ann@127.0.0.1 since " in shown


@pytest.mark.parametrize(("policy", "restarts"), [("kill-worker", 0), ("exit", 5), ("finish", 5)])
def test_each_failure_is_counted_once_under_each_policy(daemons, tmp_path, policy, restarts):
    tracker = daemons.tracker("--record=farm.jsonl")
    daemons.server(tracker, f"--on-timeout={policy}", "--relaunch-delay=0.1", "--grace=1")
    for source in HANG, HANG, STARVE, CRASH, EXIT, "def f(): return 1":
        with suppress(RpcError):
            call(tracker.address, source, limit_s=2)
    stop(tracker)

    (device,) = read_night(tmp_path / "farm.jsonl").devices
    failures = Counter(device.failures)
    assert [failures[kind] for kind in ("timeout", "crash", "exit", "restart")] == [
        3,
        1,
        1,
        restarts,
    ]


def test_it_goes_on_after_a_kill_that_tore_its_last_line(daemons, tmp_path):
    path, first = tmp_path / "farm.jsonl", daemons.tracker("--record=farm.jsonl")
    pump_grants(first.address, 500)
    until(lambda: path.read_text().count('"grant"') == 500)
    assert "another tracker" in command("rpcstack", "tracker", f"--record={path}").stderr
    first.kill()
    with path.open("a") as file:
        file.write('{"event":"gra')
    second = daemons.tracker("--record=farm.jsonl")
    pump_grants(second.address, 500)
    stop(second)

    night = read_night(path)
    assert (night.sessions, night.tracker_restarts, len(night.gaps)) == (1000, 1, 1)


@pytest.mark.parametrize("name", ["notes", "notes.3"])
def test_it_never_appends_to_a_users_file_or_rotates_one_away(tmp_path, name):
    (tmp_path / name).write_text('{\n  "mine": 1\n}\n')
    ran = command("rpcstack", "tracker", "--record=notes", cwd=tmp_path)
    assert (ran.returncode, "not a tracker's record" in ran.stderr) == (2, True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ['{\n  "mine": 1\n}\n']


@pytest.mark.parametrize("disk", ["full", "stuck"])
def test_no_disk_stops_the_grants(daemons, tmp_path, disk):
    os.mkfifo(tmp_path / "unread")
    tracker = daemons.tracker(f"--record={'/dev/full' if disk == 'full' else 'unread'}")
    pump_grants(tracker.address, 120_000)  # More entries than its backlog holds.
    if disk == "full":
        until(lambda: "No space left" in tracker.log)
        assert tracker.log.count("No space left") == 1
    stop(tracker)


def test_rotation_keeps_the_latest_parts_and_a_removed_file_is_made_again(tmp_path):
    path, troubles = tmp_path / "farm.jsonl", []
    file = RecordFile(path, troubles.append, part_bytes=150)
    for number in range(12):
        if number == 11:
            path.unlink()
        file.add(record.Grant(number, "a:1", "board", "me"))
        until(lambda number=number: path.exists() and f'"grant","ms":{number},' in path.read_text())
    file.close()

    parts = [entries(part) for part in record.parts_of(path)]
    assert [[one["ms"] for one in part[1:]] for part in parts] == [
        [11],
        *([n] for n in range(9, 2, -1)),
    ]
    assert ({part[0]["format"] for part in parts}, troubles) == ({1}, [])


def test_a_new_part_repeats_what_is_known_and_a_file_that_is_moved_in_is_left_alone(tmp_path):
    path, troubles = tmp_path / "farm.jsonl", []
    file = RecordFile(path, troubles.append)
    file.add(record.Presence(1, "a:1", "board", "joined"))
    file.add(record.Status(1, "a:1", "one", failures={"crash": 5}))
    until(lambda: "crash" in path.read_text())
    (tmp_path / "mine").write_text("mine")
    (tmp_path / "mine").replace(path)
    file.add(record.Offer(2, "a:1"))
    until(lambda: troubles)
    assert path.read_text() == "mine"
    path.unlink()
    file.add(record.Status(3, "a:1", "one", failures={"crash": 6}))
    file.close()
    assert [one.failures for one in read_night(path).devices] == [{"crash": 1}]


def test_what_a_full_disk_cost_is_noted_once_it_has_room(tmp_path):
    path, troubles = tmp_path / "gone/farm.jsonl", []
    path.parent.mkdir()
    file = RecordFile(path, troubles.append)
    shutil.rmtree(path.parent)
    file.add(record.Offer(1, "a:1"))
    until(lambda: troubles)
    path.parent.mkdir()
    file.add(record.Offer(2, "a:1"))
    file.close()
    assert entries(path)[1:] == [
        {"event": "dropped", "ms": 2, "count": 1},
        {"event": "offer", "ms": 2, "device": "a:1"},
    ]


@pytest.fixture
def metrics_port(daemons):
    port = daemons.free_port()
    tracker = daemons.tracker(f"--metrics-port={port}", "--allow=127.0.0.0/29")
    until(lambda: summary(tracker.address))
    daemons.server(tracker, key='a "b"\\')
    for source in CRASH, "def f(): return 1":
        with suppress(RpcError):
            call(tracker.address, source, key='a "b"\\')
    until(lambda: summary(tracker.address).queue('a "b"\\').free)
    return port


def fetch(port, path):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{port}{path}") as response:
        return response.read().decode()


def test_the_metrics_and_who_may_have_them(metrics_port):
    with socket.create_connection(("127.0.0.1", metrics_port)) as silent:
        families = text_string_to_metric_families(fetch(metrics_port, "/metrics"))
        with pytest.raises(BlockingIOError):  # The answer did not wait for it to be dropped.
            silent.recv(1, socket.MSG_DONTWAIT)
    samples = [one for family in families for one in family.samples]

    def value(name, **labels):
        return [
            one.value
            for one in samples
            if one.name == name and labels.items() <= one.labels.items()
        ]

    assert (
        value("rpcstack_grants_total", key='a "b"\\') == value("rpcstack_wait_seconds_count") == [2]
    )
    assert value("rpcstack_devices", state="idle") == value("rpcstack_device_up") == [1]
    assert value("rpcstack_device_failures_total", kind="crash") == [1]
    with pytest.raises(urllib.error.HTTPError, match="404"):
        fetch(metrics_port, "/other")
    with socket.create_connection(
        ("127.0.0.1", metrics_port), source_address=("127.0.0.9", 0)
    ) as peer:
        peer.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
        assert peer.recv(99).startswith(b"HTTP/1.1 403")
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.2", metrics_port))


def test_a_count_that_no_metric_could_hold_is_refused(daemons):
    reply = Peer(daemons.tracker().address).ask([5, {"key": "server:a", "restarts": 10**400}])
    assert reply[0] == -1


@pytest.mark.systems
def test_a_real_prometheus_scrapes_them(daemons, tmp_path, metrics_port):
    need_programs("prometheus", "promtool")
    text = fetch(metrics_port, "/metrics")
    lint = subprocess.run(
        ["promtool", "check", "metrics"], input=text, text=True, capture_output=True
    )
    assert (lint.returncode, lint.stdout + lint.stderr) == (0, "")

    job = {"job_name": "farm", "static_configs": [{"targets": [f"127.0.0.1:{metrics_port}"]}]}
    config = {"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}
    (tmp_path / "prometheus.yml").write_text(json.dumps(config))
    port = daemons.free_port()
    flags = "--config.file=prometheus.yml", "--storage.tsdb.path=data"

    def grants():
        with suppress(OSError):
            return json.loads(fetch(port, "/api/v1/query?query=rpcstack_grants_total"))["data"][
                "result"
            ]

    with subprocess.Popen(
        ["prometheus", *flags, f"--web.listen-address=127.0.0.1:{port}"], cwd=tmp_path
    ) as prometheus:
        try:
            (series,) = until(grants)
        finally:
            prometheus.terminate()
    assert (series["metric"]["key"], series["value"][1]) == ('a "b"\\', "2")
