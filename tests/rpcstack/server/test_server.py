"""A real server, as its operator and its clients meet it."""

import json
import signal
import socket
import subprocess
import sys
from contextlib import closing

import psutil
import pytest
import trio

from harness.api import faults
from rpcstack import client
from rpcstack.client import Session, TrackerClient
from rpcstack.events import GrantExpired
from rpcstack.host.linux import LinuxHost
from rpcstack.protocol import handshake, tracker
from rpcstack.protocol.tracker import Grant
from rpcstack.tasks import together
from tests.daemons import call, need_namespaces, summary, until
from tests.simulated import simulated

HANG = "import time\ndef f(): time.sleep(60)"


def direct(server, key="board"):
    return Session.open(LinuxHost(), Grant(*server.address, key), 10)


def test_each_failure_has_its_own_error(daemons):
    address = (tracker := daemons.tracker()).address
    daemons.server(tracker)
    with pytest.raises(client.SessionTimeout, match="time ran out"):
        call(address, HANG, limit_s=1)
    with pytest.raises(client.WorkerExited, match="code 3"):
        call(address, "import sys\ndef f(): sys.exit(3)")
    with pytest.raises(client.WorkerCrashed, match="SIGKILL"):
        call(address, "import os\ndef f(): os.killpg(0, 9)")
    with pytest.raises(client.RemoteError, match="ZeroDivisionError"):
        call(address, "def f(): 1 / 0")
    with pytest.raises(client.RemoteError, match="has no function f"):
        call(address, "g = 1")
    (info,) = until(lambda: summary(address).server_info)
    assert (info.restarts, info.last_failure) == (0, "the worker was killed by signal 9 (SIGKILL)")


def test_a_job_that_kills_its_parent_costs_a_relaunch(daemons):
    tracker = daemons.tracker()
    daemons.server(tracker, "--relaunch-delay=0.1")
    with pytest.raises(client.DeviceLost):
        call(tracker.address, "import os, time\ndef f(): os.kill(os.getppid(), 9); time.sleep(60)")
    assert call(tracker.address, "def f(): return 1") == 1
    assert summary(tracker.address).server_info[0].restarts == 1


def test_a_disk_that_is_really_full_costs_one_upload(daemons):
    mount = 'mount -t tmpfs -o size=1m tmpfs "$TMPDIR" && exec "$@"'
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    need_namespaces("env", f"TMPDIR={daemons.folder}", *prefix, "true")
    server = daemons.server(None, prefix=prefix)

    async def trials():
        with await direct(server) as session, pytest.raises(client.UploadFailed, match="No space"):
            await session.upload("large", bytes(2 << 20))
        with await direct(server) as session:
            await session.upload("fits only if the last was removed", bytes(900 << 10))

    trio.run(trials)


def test_a_daemon_is_ended_where_proc_hides_other_processes(tmp_path):
    """The first process keeps its powers, so that it is hidden from those that have lost theirs."""
    mount = "mount -t proc -o hidepid=1,gid=1 proc /proc"
    script = (
        f'{mount} && setpriv --bounding-set=-all sh -c \'! cat /proc/1/stat && "$@"\' - "$@"; exit'
    )
    box = "unshare", "--map-root-user", "--pid", "--fork", "--mount", "sh", "-c", script, "-"
    need_namespaces(*box, "true")
    flags = "--target=rpcstack", "--jobs=1", "-k", "daemonizes, then returns kill-worker"
    arguments = [*box, sys.executable, "-m", "harness", "run", *flags]
    ran = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert "rpcstack: 1 held" in ran.stdout, ran.stdout + ran.stderr


def test_sighup_is_logged_and_ends_neither_daemon(daemons):
    tracker = daemons.tracker()
    for daemon in daemons.server(tracker), tracker:
        daemon.process.send_signal(signal.SIGHUP)
        until(lambda daemon=daemon: "got SIGHUP, and goes on" in daemon.log)
    assert call(tracker.address, "def f(): return 1") == 1


def test_without_a_tracker_clients_with_the_key_take_turns(daemons):
    server, events = daemons.server(None), []

    async def visit():
        with await direct(server):
            events.append("in")
            await trio.sleep(0.05)
            events.append("out")

    async def main():
        with pytest.raises(client.KeyRefused):
            await direct(server, "wrong")
        async with together() as nursery:
            for _ in range(3):
                nursery.start_soon(visit)

    trio.run(main)
    assert events == ["in", "out"] * 3


def test_the_default_addresses(daemons):
    alone, tracker = daemons.server(None), daemons.tracker()
    for daemon in alone, tracker, daemons.server(tracker):
        held = [one for process in daemon.tree() for one in process.net_connections("tcp")]
        assert [tuple(one.laddr) for one in held if one.status == "LISTEN"] == [daemon.address]
        until(lambda log=daemon: f"listening on {log.address}: this machine only" in log.log)


@pytest.mark.parametrize("flag", ["--host", "--custom-addr"])
def test_another_address_is_advertised(daemons, flag):
    tracker = daemons.tracker()
    server = daemons.server(tracker, f"{flag}=127.0.0.2")
    assert summary(tracker.address).server_info[0].addr == ("127.0.0.2", server.address.port)


def test_a_peer_outside_allow_gets_no_grant_and_no_session(daemons):
    hub = daemons.tracker("--allow=127.0.0.1/32")
    daemons.server(hub)
    alone = daemons.server(None, "--allow=127.0.0.1/32")

    def answer(address, data, source):
        with socket.create_connection(address, 10, (source, 0)) as peer:
            peer.sendall(data)
            return peer.recv(4096)

    greeting = handshake.encode(handshake.Greeting("client", "board"))
    assert answer(alone.address, greeting, "127.0.0.2") == handshake.WRONG_KEY
    assert answer(alone.address, greeting, "127.0.0.1").startswith(handshake.ACCEPTED)
    request = tracker.MAGIC + tracker.encode(tracker.Request("board"))
    assert answer(hub.address, request, "127.0.0.2").endswith(
        b'[-1,"its address is outside --allow"]'
    )
    assert summary(hub.address).queue("board").free == 1
    assert call(hub.address, "def f(): return 1") == 1


@simulated
async def test_a_grant_that_expires_unused_is_logged(farm):
    await farm.inject(faults.UnusedGrant(), await farm.add_device())
    assert "went unused for 8 s" in await farm.until_logged(GrantExpired)


def test_max_session_caps_a_session_without_a_limit(daemons):
    tracker = daemons.tracker()
    daemons.server(tracker, "--max-session=0.3")
    with pytest.raises(client.SessionTimeout):
        call(tracker.address, HANG, limit_s=None)


@pytest.mark.parametrize("fork", [[], ["--no-fork"]])
def test_load_library_and_no_fork(daemons, tmp_path, fork):
    (tmp_path / "extra.c").write_text("int extra(void) { return 17; }")
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-o", "extra.so", "extra.c"], cwd=tmp_path, check=True
    )
    tracker = daemons.tracker()
    daemons.server(tracker, "--load-library=extra.so", *fork)
    source = (
        "import ctypes, sys\ndef f(): return ctypes.CDLL(None).extra() + ('click' in sys.modules)"
    )
    # A forked worker has inherited the command line's modules.
    assert [call(tracker.address, source) for _ in range(2)] == [17 + (not fork)] * 2


def test_a_policy_of_ones_own(daemons, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from rpcstack.server import Policy\n"
        "class Loud(Policy):\n"
        "    async def terminate(self, session):\n"
        "        print('mine:', session.ending, flush=True)\n"
        "        await session.kill_job()\n"
    )
    tracker = daemons.tracker()
    server = daemons.server(tracker, "--on-timeout=mine:Loud")
    with pytest.raises(client.SessionTimeout):
        call(tracker.address, HANG, limit_s=1)
    until(lambda: "mine: the session's time ran out" in server.log)


def test_the_launcher_kills_a_server_that_stalls_outside_a_session(daemons):
    tracker = daemons.tracker()
    server = daemons.server(
        tracker, "--heartbeat=0.2", "--grace=0.5", "--relaunch-delay=0.1", "--log-json"
    )
    psutil.Process(json.loads(until(lambda: server.log).splitlines()[0])["pid"]).suspend()
    until(lambda: "stalled outside a session" in server.log)
    assert call(tracker.address, "def f(): return 1") == 1


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_each_daemon_cleanly(daemons, tmp_path, number):
    tracker = daemons.tracker()
    for daemon in daemons.server(tracker), tracker:
        tree = daemon.tree()
        daemon.process.send_signal(number)
        assert daemon.process.wait(10) == 0
        assert not any(process.is_running() for process in tree)
        assert "Traceback" not in daemon.log
    assert not list((tmp_path / "tmp").iterdir())


def test_the_stop_message_needs_the_stop_key(daemons):
    hub = daemons.tracker(env={"RPCSTACK_STOP_KEY": "sesame"})

    async def stop(key):
        with closing(await TrackerClient.connect(LinuxHost(), hub.address)) as peer:
            await peer.connection.send(tracker.encode(tracker.Stop(key)))
            return (await peer.connection.receive())[4:]

    assert [trio.run(stop, key) for key in ("guess", "sesame")] == [b"-1", b"0"]
    assert hub.process.wait(10) == 0
