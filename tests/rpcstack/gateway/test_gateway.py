"""The gateway as an operator runs it, in front of servers on this machine."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from harness.tvm.night import read_night
from rpcstack.client import DeviceLost, SessionTimeout, WorkerCrashed
from rpcstack.protocol.handshake import WRONG_KEY
from tests.daemons import OLD_SERVER, Daemons, call, command, is_alive, summary, until
from tests.gateways import (
    QUICK,
    STOCK,
    STOCK_SERVER,
    UNTAGGED,
    WHERE,
    Gateway,
    library,
    stick_in_a_driver,
    write_devices,
)

OURS = [sys.executable, "-m", "rpcstack", "server", "--runtime=python", *WHERE]


def noted_process(note):
    return psutil.Process(int(until(lambda: note.exists() and note.read_text())))


@pytest.mark.parametrize("stock_tracker", [False, True], ids=["our tracker", "the stock tracker"])
@pytest.mark.tvm
def test_tvms_own_client_is_told_why(daemons, tmp_path, stock_tracker):
    gateway = Gateway(
        daemons, {"name": "pi", **STOCK}, tracker=daemons.tracker(stock=stock_tracker)
    )
    for name, script in ("hang", "sleep 60"), ("crash", "kill -9 $PPID"), ("good", "true"):
        (tmp_path / f"{name}.so").write_bytes(library(script))
    client = f"""
import tvm.rpc
tracker = tvm.rpc.connect_tracker(*{tuple(gateway.tracker.address)})
for name in "hang.so", "crash.so", "good.so":
    remote = tracker.request("board", session_timeout=2.5)
    remote.upload(name)
    for step in lambda: remote.load_module(name)["job"](), lambda: remote.remove(name):
        try:
            step()
            print("ok")
        except Exception as error:
            print(type(error).__name__, " ".join(str(error).split()))
"""
    ran = subprocess.run(
        [sys.executable, "-c", client], cwd=tmp_path, capture_output=True, text=True
    )
    lines = ran.stdout.splitlines()

    assert [line.split()[0] for line in lines[:2]] == ["RPCSessionTimeoutError"] * 2, ran.stderr
    assert ["crashed or exited" in line for line in lines[2:4]] == [True] * 2
    assert lines[4:] == ["ok", "ok"]
    gateway.until_idle("pi")
    shown = command("rpcstack", "query", f"--tracker={gateway.tracker.address}").stdout.splitlines()
    assert (
        " ".join(shown[4].split()) == "name server-address key state restarts reboots last failure"
    )
    assert shown[6].split()[:4] == ["pi", str(gateway.daemon.address), "server:board", "idle"]
    assert "crashed or exited" in shown[6]


def test_an_old_client_is_told_in_the_old_encoding(daemons):
    old = [sys.executable, "-P", OLD_SERVER, "server", "--runtime=python", *WHERE]
    gateway = Gateway(daemons, {"name": "pi", "command": old})
    assert gateway.run() == "ok"
    timeout = gateway.run("sleep 60", limit_s=1)
    assert (type(timeout), timeout.told) == (SessionTimeout, True)


def test_a_server_that_starts_its_workers_in_advance_is_left_alone(daemons):
    gateway = Gateway(daemons, {"name": "pi", "command": OURS})
    assert [call(gateway.tracker.address, f"def f(): return {n}") for n in range(3)] == [0, 1, 2]
    with pytest.raises(WorkerCrashed):
        call(gateway.tracker.address, "import os\ndef f(): os.abort()")
    assert gateway.until_idle("pi").restarts == 0
    assert "killed" not in gateway.daemon.log.replace("was killed by signal", "")


def test_devices_take_ports_in_order_and_none_delays_another(daemons):
    commands = {"silent": ["sleep", "300"], "loud": ["yes"], "missing": ["tvm_none"], "good": OURS}
    gateway = Gateway(daemons, *({"name": name, "command": c} for name, c in commands.items()))
    assert call(gateway.tracker.address, "def f(): return 1") == 1
    missing = gateway.until("missing", lambda one: one.recovery == "quarantined")

    listed, first = gateway.listed(), gateway.daemon.address.port
    assert [listed[name].addr[1] - first for name in commands] == [0, 1, 2, 3]
    assert listed["silent"].recovery == "starting"
    assert "'tvm_none' was not found" in missing.last_failure
    assert summary(gateway.tracker.address).queue("board").total == 1


@pytest.mark.tvm
def test_sighup_disturbs_no_session_and_a_bad_file_changes_nothing(daemons, tmp_path):
    devices = {name: {"name": name, "key": name, **STOCK} for name in ("kept", "changed", "gone")}
    gateway = Gateway(daemons, *devices.values())
    with ThreadPoolExecutor() as pool:
        wait = "touch {0}/{1}; until [ -e {0}/go ]; do sleep 0.1; done"
        jobs = [pool.submit(gateway.run, wait.format(tmp_path, key), key, 120) for key in devices]
        until(lambda: all((tmp_path / name).exists() for name in devices))
        before = gateway.listed()

        gateway.file.write_text("format = 1\n[[device]")
        gateway.daemon.process.send_signal(signal.SIGHUP)
        until(lambda: "going on with the devices as they were" in gateway.daemon.log)
        added = {"name": "added", "key": "added", **STOCK}
        gateway.reload(added, devices["kept"], devices["changed"] | {"key": "other"})
        assert gateway.run(key="added") == "ok"
        (tmp_path / "go").touch()
        assert [job.result() for job in jobs] == ["ok"] * 3

    assert gateway.run(key="other") == "ok"
    until(lambda: gateway.listed().keys() == {"kept", "changed", "added"})
    assert all(gateway.listed()[name].addr == before[name].addr for name in ("kept", "changed"))
    assert gateway.until_idle("kept").restarts == 0
    assert "added added; changed changed; removed gone" in gateway.daemon.log
    until(lambda: len(os.listdir(tmp_path / "tmp")) == 3)


@pytest.mark.slow
@pytest.mark.tvm
def test_an_unhealthy_device_waits_and_is_not_restarted(daemons, tmp_path):
    health = ["sh", "-c", f"[ ! -e {tmp_path}/hot ] || {{{{ echo {{name}} is at 90 C; exit 1; }}}}"]
    switch = ["touch", str(tmp_path / "cycled")]
    gateway = Gateway(daemons, {"name": "pi", "health": health, "power_cycle": switch, **STOCK})
    assert gateway.run(f"touch {tmp_path}/hot") == "ok"
    hot = gateway.until("pi", lambda one: one.recovery == "unhealthy")
    assert hot.last_failure == "health exited with code 1: pi is at 90 C"
    assert summary(gateway.tracker.address).queue("board").free == 0

    (tmp_path / "hot").unlink()
    assert gateway.run() == "ok"
    gateway.until_idle("pi")
    (tmp_path / "hot").touch()
    gateway.until("pi", lambda one: one.recovery == "unhealthy")
    assert summary(gateway.tracker.address).queue("board").free == 0
    (tmp_path / "hot").unlink()
    assert (gateway.until_idle("pi").restarts, (tmp_path / "cycled").exists()) == (0, False)


@pytest.mark.tvm
def test_an_app_is_ended_only_by_stop(daemons, tmp_path):
    """Its start returns at once, it has no mark, and its ports are its own."""
    port, note = daemons.free_port(), tmp_path / "app"
    server = " ".join(STOCK_SERVER).format(
        port=port, port_end=port + 9, tracker=f"127.0.0.1:{port + 9}", key="app"
    )
    unmarked = f"env -C / -u RPCSTACK_MARK TVM_USE_RUNTIME_LIB=1 setsid {server}"
    unmarked = f"{' '.join(UNTAGGED)} {unmarked}"
    app = {
        "name": "phone",
        "command": ["sh", "-c", f"{unmarked} >/dev/null 2>&1 & echo $! >{note}"],
        "stop": ["sh", "-c", f"kill -9 -$(cat {note}) && rm {note}"],
        "port": port,
        "tracker_port": port + 9,
    }
    gateway = Gateway(daemons, app)
    daemons.callback(subprocess.run, app["stop"])
    assert gateway.run() == "ok"
    assert isinstance(
        gateway.run(f"echo $PPID >{tmp_path}/job; sleep 60", limit_s=1), SessionTimeout
    )
    assert gateway.run() == "ok"
    job = int((tmp_path / "job").read_text())
    assert not psutil.pid_exists(job) or not is_alive(psutil.Process(job))
    assert "leftover" not in gateway.daemon.log

    running = noted_process(note)
    gateway.daemon.process.kill()
    until(lambda: not is_alive(running))


def test_a_server_that_hides_its_processes_needs_stop(daemons, tmp_path):
    hidden = [*UNTAGGED, "env", "-C", "/", "-u", "RPCSTACK_MARK", "timeout", "10", *OURS]
    gateway = Gateway(daemons, {"name": "pi", "command": hidden}, flags=["--silent"])
    assert (
        "give the device a stop command"
        in gateway.until("pi", lambda one: one.last_failure).last_failure
    )


@pytest.mark.slow
@pytest.mark.tvm
def test_a_job_that_cannot_be_killed_keeps_its_device_out(daemons, tmp_path):
    gateway = Gateway(daemons, {"name": "pi", **STOCK})
    error = gateway.run(stick_in_a_driver(tmp_path / "tracer"), limit_s=3)
    tracer = noted_process(tmp_path / "tracer")
    try:
        stuck = gateway.until("pi", lambda one: one.recovery == "quarantined")
    finally:
        tracer.kill()

    assert (type(error), "SIGKILL has no effect" in stuck.last_failure) == (SessionTimeout, True)
    assert gateway.run() == "ok"


def test_check_leaves_a_running_gateways_devices_alone(daemons, tmp_path):
    gateway = Gateway(daemons, {"name": "pi", "command": OURS})
    gateway.until_idle("pi")
    env = os.environ | {"TMPDIR": str(tmp_path / "tmp")}
    ran = command("rpcstack", "gateway", gateway.file, "--check", env=env)

    assert (ran.returncode, "another gateway" in ran.stdout) == (1, True)
    assert call(gateway.tracker.address, "def f(): return 1") == 1
    assert gateway.until_idle("pi").restarts == 0


@pytest.mark.tvm
def test_the_servers_flags(daemons, tmp_path):
    flags = (
        *QUICK,
        "--max-session=1",
        "--custom-addr=127.0.0.2",
        "--allow=127.0.0.0/29",
        "--log-json",
    )
    gateway = Gateway(daemons, {"name": "pi", **STOCK}, flags=flags)
    assert isinstance(gateway.run("sleep 60", limit_s=None), SessionTimeout)
    assert gateway.until_idle("pi").addr[0] == "127.0.0.2"

    port = gateway.daemon.address.port
    with socket.create_connection(("127.0.0.1", port), source_address=("127.0.0.9", 0)) as outsider:
        assert outsider.recv(4) == WRONG_KEY
    held = psutil.Process(gateway.daemon.process.pid).net_connections("tcp")
    assert {one.laddr.ip for one in held if one.status == "LISTEN"} == {"127.0.0.1", "127.0.0.2"}
    assert {json.loads(line)["device"] for line in gateway.daemon.log.splitlines()} == {"pi"}


@pytest.mark.tvm
def test_a_kernel_that_kills_its_process_group_costs_only_its_device_a_restart(daemons):
    gateway = Gateway(daemons, {"name": "pi", **STOCK})
    assert isinstance(gateway.run("kill -9 0"), DeviceLost)
    assert gateway.run() == "ok"


def test_stop_never_runs_among_the_users_files(tmp_path):
    stop = ["sh", "-c", f"echo $PWD $TMPDIR {{work_dir}} >>{tmp_path}/folders"]
    file = write_devices(tmp_path / "d.toml", {"name": "pi", "command": OURS, "stop": stop})
    assert command("rpcstack", "gateway", file, "--check").returncode == 0
    folders = (tmp_path / "folders").read_text().split()
    assert (len(folders), len(set(folders))) == (6, 1)


@pytest.mark.tvm
def test_a_server_that_keeps_a_socket_in_its_temporary_folder(daemons, tmp_path):
    """As TVM's does under Python 3.14, where multiprocessing uses a fork server."""
    (tmp_path / "sitecustomize.py").write_text(
        "import multiprocessing; multiprocessing.set_start_method('forkserver')"
    )
    environment = STOCK["environment"] | {"PYTHONPATH": str(tmp_path)}
    short = daemons.enter_context(tempfile.TemporaryDirectory())  # As a socket's name must be.
    device = {"name": "pi", **STOCK, "environment": environment, "temp_dir": short}
    gateway = Gateway(daemons, device)
    assert [gateway.run(), gateway.run()] == ["ok", "ok"]
    assert gateway.until_idle("pi").restarts == 0


def test_sighup_lets_a_power_cycle_finish(daemons, tmp_path):
    switch = ["sh", "-c", "touch off; until [ -e go ]; do sleep 0.1; done; touch on"]
    gateway = Gateway(daemons, {"name": "pi", "command": ["false"], "power_cycle": switch})
    until((tmp_path / "off").exists)
    gateway.reload({"name": "pi", "command": OURS})
    until(lambda: "changed pi" in gateway.daemon.log)
    (tmp_path / "go").touch()
    gateway.until_idle("pi")
    assert (tmp_path / "on").exists()


@pytest.mark.tvm
def test_a_renamed_app_finishes_its_session_before_it_is_stopped(daemons, tmp_path):
    app = {"stop": ["sh", "-c", f"[ ! -e {tmp_path}/running ] || touch {tmp_path}/harm"], **STOCK}
    gateway = Gateway(daemons, {"name": "old", **app})
    with ThreadPoolExecutor() as pool:
        job = pool.submit(gateway.run, f"touch {tmp_path}/running; sleep 3; rm {tmp_path}/running")
        until((tmp_path / "running").exists)
        gateway.reload({"name": "new", **app})
        assert job.result() == "ok"
    gateway.until_idle("new")
    assert not (tmp_path / "harm").exists()


@pytest.mark.tvm
def test_a_replaced_device_is_put_back_beside_its_successor(daemons, tmp_path):
    old, new = ({"name": name, **STOCK} for name in ("dev-a", "dev-b"))
    gateway = Gateway(daemons, old)
    with ThreadPoolExecutor() as pool:
        wait = f"touch {tmp_path}/running; until [ -e {tmp_path}/go ]; do sleep 0.1; done"
        job = pool.submit(gateway.run, wait, limit_s=120)
        until((tmp_path / "running").exists)
        gateway.reload(new)
        until(lambda: "removed dev-a" in gateway.daemon.log)
        gateway.reload(old, new)
        try:
            gateway.until_idle("dev-b")
        finally:
            (tmp_path / "go").touch()
    assert job.result() == "ok"
    gateway.until_idle("dev-a")


def test_the_count_of_reboots_outlasts_the_gateway(daemons, tmp_path):
    switch = ["sh", "-c", f"echo cut >>{tmp_path}/cuts"]
    device = {"name": "pi", "command": ["false"], "power_cycle": switch, "reboots_per_hour": 1}
    gateway = Gateway(daemons, device, flags=["--relaunch-delay=0.01"])
    for _ in range(2):
        until(lambda: "quarantined" in gateway.daemon.log)
        gateway.daemon.kill()
        gateway.start()
    assert (tmp_path / "cuts").read_text() == "cut\n"

    (saved,) = (tmp_path / "state/rpcstack").iterdir()
    gateway.daemon.kill()
    saved.write_text("{")
    gateway.start()
    until(lambda: "does not outlast the gateway" in gateway.daemon.log)


@pytest.mark.tvm
def test_a_good_jobs_daemon_holds_up_its_server(daemons):
    """Nothing waits out the three heartbeats in which a server must offer itself again."""
    gateway = Gateway(daemons, {"name": "pi", **STOCK}, flags=["--heartbeat=600"])
    assert [gateway.run("exit 98"), gateway.run()] == ["ok", "ok"]
    assert "killed 1 leftover process(es)" in gateway.daemon.log


@pytest.mark.tvm
def test_a_daemon_that_clears_its_environment_and_leaves_the_work_folder(daemons, tmp_path):
    gateway = Gateway(daemons, {"name": "pi", **STOCK})
    daemon = f"setsid env -i /bin/sh -c 'echo $$ >{tmp_path}/daemon; exec /bin/sleep 300'"
    wait = f"until [ -s {tmp_path}/daemon ]; do sleep 0.01; done"
    assert gateway.run(f"cd /; {daemon} & {wait}") == "ok"

    assert gateway.run() == "ok"
    assert "killed 1 leftover process(es): sleep" in gateway.daemon.log


@pytest.mark.tvm
def test_a_job_is_the_first_to_go_when_memory_runs_out(daemons):
    gateway = Gateway(daemons, {"name": "pi", **STOCK})
    assert gateway.run("[ $(cat /proc/self/oom_score_adj) = 1000 ]") == "ok"


def test_two_gateways_each_have_a_device_of_one_name(daemons, tmp_path):
    tracker = daemons.tracker("--record=record")
    device = {"name": "phone-1", "command": OURS}
    Gateway(daemons, device, tracker=tracker).until_idle("phone-1")
    (elsewhere := tmp_path / "elsewhere").mkdir()
    second = Gateway(daemons.enter_context(Daemons(elsewhere)), device, tracker=tracker)
    second.until_idle(alias := f"phone-1@{second.daemon.address}")
    tracker.process.terminate()
    tracker.process.wait()

    night = read_night(tmp_path / "record")
    assert {one.name for one in night.devices} == {"phone-1", alias}


@pytest.mark.tvm
def test_a_script_round_the_server_keeps_its_helpers_and_a_job_does_not(daemons):
    script = '"$@" & while sleep 0.05; do :; done; exit 7'
    gateway = Gateway(
        daemons, {"name": "pi", **STOCK, "command": ["sh", "-c", script, "sh", *STOCK_SERVER]}
    )
    assert [gateway.run() for _ in range(5)] == ["ok"] * 5
    assert "leftover" not in gateway.daemon.log

    assert gateway.run("sleep 60 &") == "ok"
    assert gateway.run() == "ok"
    assert "killed 1 leftover process(es): sleep" in gateway.daemon.log
    assert gateway.until_idle("pi").restarts == 0


@pytest.mark.tvm
def test_a_kernel_that_prints_at_length_is_not_held_up(daemons):
    """At the pace of the log, these lines would take hours."""
    gateway = Gateway(daemons, {"name": "pi", **STOCK})
    assert gateway.run("seq 10000000", limit_s=60) == "ok"
    until(lambda: "lines were dropped" in gateway.daemon.log)


def test_a_job_on_a_thread_dies_with_its_server_when_its_client_leaves(daemons, tmp_path):
    unsound = [*OURS, "--on-timeout=harness.controls:FinishWithoutKill"]
    gateway, note = Gateway(daemons, {"name": "pi", "command": unsound}), tmp_path / "pid"
    noting = f"print(os.getpid(), file=open('{note}', 'w'), flush=True)"
    hang = f"import os, time\ndef f(): {noting}; time.sleep(60)"
    client = f"from tests.daemons import *; call({gateway.tracker.address!r}, {hang!r}, limit_s=60)"
    with subprocess.Popen([sys.executable, "-c", client]) as leaver:
        server = noted_process(note)
        leaver.kill()

    assert call(gateway.tracker.address, "def f(): return 1") == 1
    assert not is_alive(server)
