import json
import os
import socket
import subprocess
import sys

import pytest
from click.testing import CliRunner

from rpcstack.cli import rpcstack
from tests.daemons import call, command, summary, until

WRONG_USE = {
    "No such option": "server --wrong",
    "is not HOST:PORT": "server --tracker nowhere --key k",
    "--tracker needs --key": "server --tracker 127.0.0.1:1",
    "is not kill-worker, exit, finish": "server --on-timeout gently",
    "cannot load the policy absent:Policy": "server --on-timeout absent:Policy",
    "must subclass Policy": "server --on-timeout os:getcwd",
    "must be above --port": "tracker --port 9300 --port-end 9200",
    "not a positive number": "server --grace nan",
    "IPv4 or IPv6 network": "tracker --allow everyone",
    "--no-fork needs a policy that runs jobs in worker": "server --no-fork --on-timeout exit",
    "absent.so": "server --runtime python --silent --load-library absent.so",
    "could be --port or --port-end": "tracker --por 9300",
    "could be --through-proxy or --tracker": "server --t",
    "'absent' does not exist": "server --keep-dir absent",
}


@pytest.mark.parametrize("cause", WRONG_USE)
def test_wrong_use_gets_one_line(cause):
    ran = command("rpcstack", *WRONG_USE[cause].split())
    (line,) = ran.stderr.splitlines()
    assert (ran.returncode, cause in line) == (2, True), line


@pytest.mark.parametrize("daemon", [["tracker"], ["server", "--runtime=python", "--silent"]])
def test_a_busy_port_range(daemon):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        ran = command("rpcstack", *daemon, f"--port={port}", f"--port-end={port + 1}")
    (line,) = ran.stderr.splitlines()
    assert ran.returncode == 2
    assert f"every port from {port} to {port} on 127.0.0.1 is in use" in line


@pytest.mark.parametrize("daemon", [["tracker"], ["server", "--runtime=python", "--silent"]])
def test_an_address_that_is_not_up_yet_is_not_wrong_use(daemon):
    """The manual's systemd unit restarts after any status but 2."""
    ran = command("rpcstack", *daemon, "--host=192.0.2.1")
    (line,) = ran.stderr.splitlines()
    assert (ran.returncode, "cannot listen on 192.0.2.1" in line) == (1, True)


@pytest.mark.parametrize("words", ["-h", "server -h", "tracker --he", "query -h"])
def test_help(words):
    ran = command("rpcstack", *words.split())
    assert (ran.returncode, ran.stdout.startswith("Usage:")) == (0, True)


def test_a_missing_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "tvm", None)
    ran = CliRunner().invoke(rpcstack, ["server", "--runtime=tvm"])
    assert ran.exit_code == 2
    assert "install this package's tvm extra" in ran.output


def test_query_without_a_tracker(daemons):
    ran = command("rpcstack", "query", "--port", daemons.free_port())
    assert (ran.returncode, ran.stderr.count("\n")) == (1, 1)
    assert "Connection refused" in ran.stderr


def test_a_second_tracker_warns_that_it_has_moved(daemons):
    first = daemons.tracker("--silent")
    second = daemons.tracker("--silent", port=first.address.port, ports=2)

    until(lambda: f"port {first.address.port} is in use" in second.log)
    assert not first.log


def test_query_with_a_port_in_its_host():
    ran = command("rpcstack", "query", "--host", "127.0.0.1:1")
    assert (ran.returncode, "write --tracker 127.0.0.1:1" in ran.stderr) == (2, True)


def test_query_tells_devices_apart(daemons):
    tracker = daemons.tracker()
    daemons.server(tracker, key="usb:1")
    daemons.server(tracker, "--heartbeat=0.2", key="frozen").signal_all("suspend")
    daemons.server(tracker, key="busy")
    with socket.create_connection(tracker.address) as taker:
        taker.sendall(b'\x71\xf2\x02\x00\x0a\x00\x00\x00[4,"busy"]')
        until(
            lambda: (
                {one.state for one in summary(tracker.address).server_info}
                == {"idle", "busy", "unresponsive"}
            )
        )
        env = os.environ | {
            "TVM_TRACKER_HOST": "localhost",
            "TVM_TRACKER_PORT": str(tracker.address.port),
        }
        rows = [line.split() for line in command("rpcstack", "query", env=env).stdout.splitlines()]

    states = [row[1:3] for row in rows if len(row) >= 5 and row[1].startswith("server:")]
    assert states == [
        ["server:busy", "busy"],
        ["server:frozen", "unresponsive"],
        ["server:usb:1", "idle"],
    ]
    assert ["usb:1", "1", "1", "0"] in rows
    printed = json.loads(command("rpcstack", "query", "--json", env=env).stdout)
    assert printed["queue_info"]["usb:1"] == {"free": 1, "pending": 0, "total": 1}


def test_watch_outlasts_the_tracker(daemons):
    tracker = daemons.tracker()
    arguments = ["-m", "rpcstack", "query", "--watch", "--json", f"--port={tracker.address.port}"]
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE) as watch:
        try:
            assert json.loads(watch.stdout.readline())["server_info"] == []
            tracker.kill()
            until(lambda: "error" in json.loads(watch.stdout.readline()))
        finally:
            watch.kill()


def test_a_peer_cannot_forge_a_log_line(daemons):
    tracker = daemons.tracker()
    body = json.dumps([5, {"key": "server:a\nFORGED \x1b[2J"}]).encode()
    with socket.create_connection(tracker.address) as peer:
        peer.sendall(b"\x71\xf2\x02\x00" + len(body).to_bytes(4, "little") + body)
        until(lambda: "joined" in tracker.log)
        table = command("rpcstack", "query", "--port", tracker.address.port).stdout
    assert r"server:a\nFORGED \x1b[2J" in tracker.log
    assert r"server:a\nFORGED \x1b[2J" in table


def test_json_logs_hold_no_match_key(daemons):
    tracker = daemons.tracker("--log-json")
    server = daemons.server(tracker, "--log-json")
    call(tracker.address, "def f(): pass")
    until(lambda: "SessionBegan" in server.log)
    events = [json.loads(line)["event"] for line in server.log.splitlines()]
    assert {"Listening", "Registered", "SessionBegan"} <= set(events)
    assert "board:0-" not in server.log + tracker.log
