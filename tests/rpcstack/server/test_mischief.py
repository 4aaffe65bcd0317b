"""Whatever a kernel changes either does no harm, or the server is replaced and says why."""

import ctypes
import fcntl
import json
import os
import subprocess
import sys
import textwrap
from contextlib import suppress

import psutil
import pytest

from rpcstack.client import DeviceLost, SessionTimeout, WorkerCrashed
from tests.daemons import call, command, skip_unless, summary, until

IMPORTS = "import ctypes, fcntl, gc, logging, os, resource, signal, socket, sys, tempfile, time\n"
LOOK = """
libc = ctypes.CDLL(None)
libc.getenv.restype = ctypes.c_char_p
os.umask(mask := os.umask(0))
with tempfile.NamedTemporaryFile() as file:
    print("a line", flush=True)
    return repr([
        mask, os.environ.get("MARK"), libc.getenv(b"MARK"), os.listdir(), os.get_blocking(1),
        len(os.listdir(tempfile.gettempdir())), os.sched_getaffinity(0), gc.isenabled(),
        resource.getrlimit(resource.RLIMIT_NOFILE), signal.getitimer(signal.ITIMER_REAL),
        [line for line in open("/proc/self/status") if line.startswith("SigIgn")],
        os.fstat(1).st_ino, sys.path, socket.getdefaulttimeout(), sys.getrecursionlimit(),
        logging.root.manager.disable, os.getpriority(os.PRIO_PROCESS, 0),
    ])
"""
RESTORED = """
os.umask(0o777)
os.environ["MARK"] = "python"
ctypes.CDLL(None).setenv(b"MARK", b"c", 1)
ctypes.CDLL(None).signal(signal.SIGCHLD, 1)
os.close(tempfile.mkstemp()[0])
os.mkdir("locked", 0)
os.chmod("../..", 0)
os.chdir("/proc")
tempfile.tempdir = "/absent"
os.sched_setaffinity(os.getpid(), {min(os.sched_getaffinity(0))})
resource.setrlimit(resource.RLIMIT_NOFILE, (0, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
signal.alarm(300)
os.set_blocking(1, False)
os.close(1)
sys.stdout = None
sys.path.clear()
socket.setdefaulttimeout(0.001)
sys.setrecursionlimit(200)
logging.disable()
gc.disable()
"""
REPLACED = {
    "were closed": """
for number in range(3, 64):
    try:
        with socket.socket(fileno=os.dup(number)) as copy:
            if copy.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
                os.close(number)
    except OSError:
        pass
""",
    "are left open": "[os.dup(0) for _ in range(200)]",
    "standard streams": "sys.stdout.close()",
}


def kernel(body):
    return f"{IMPORTS}def f():\n{textwrap.indent(body, '    ')}"


def lines(server):
    return [json.loads(line) for line in server.log.splitlines()]


@pytest.mark.parametrize("policy", ["kill-worker", "exit", "finish"])
def test_the_next_job_finds_the_process_as_the_first_did(daemons, policy):
    tracker = daemons.tracker()
    server = daemons.server(tracker, f"--on-timeout={policy}")
    before = call(tracker.address, kernel(LOOK))
    call(tracker.address, kernel(RESTORED))

    assert call(tracker.address, kernel(LOOK)) == before
    until(lambda: "session 2 began" in server.log)
    assert summary(tracker.address).server_info[0].restarts == 0


@pytest.mark.parametrize("reason", REPLACED)
def test_what_cannot_be_restored_costs_a_relaunch_that_says_why(daemons, reason):
    tracker = daemons.tracker()
    flags = "--on-timeout=finish", "--relaunch-delay=0.1"
    daemons.server(tracker, *flags, prefix=["prlimit", "--nofile=300"])
    call(tracker.address, kernel(REPLACED[reason]))

    assert call(tracker.address, kernel("return 1")) == 1
    assert reason in summary(tracker.address).server_info[0].last_failure


def test_a_worker_that_dies_while_idle_costs_no_session(daemons, caplog):
    tracker = daemons.tracker()
    worker = daemons.server(tracker).tree()[-1]
    worker.kill()
    until(lambda: not worker.is_running())

    assert call(tracker.address, kernel("return 1")) == 1
    assert "asking for another device" not in caplog.text
    assert summary(tracker.address).server_info[0].restarts == 0


def test_the_launchers_fork_server_is_replaced_and_leaves_nothing(daemons, tmp_path):
    tracker = daemons.tracker()
    server = daemons.server(tracker, "--on-timeout=exit", "--relaunch-delay=0.1")
    with suppress(DeviceLost):
        call(tracker.address, kernel("os.kill(os.getppid(), 9); time.sleep(60)"))

    assert call(tracker.address, kernel("return 1")) == 1
    assert "its fork server died" in summary(tracker.address).server_info[0].last_failure
    assert (len(server.tree()), len(list((tmp_path / "tmp").iterdir()))) == (3, 1)


@pytest.mark.parametrize("policy", ["kill-worker", "exit", "finish"])
def test_a_job_that_cannot_be_killed(daemons, tmp_path, policy):
    """A tracer that asks to see its exit holds it there, descriptors and all, as a driver would."""
    seize, detach, trace_exit, any_thread = 0x4206, 17, 0x40, 0x40000000
    tracker, note = daemons.tracker(), tmp_path / "thread"
    flags = f"--on-timeout={policy}", "--grace=1", "--heartbeat=0.5", "--relaunch-delay=0.1"
    server = daemons.server(tracker, *flags)
    body = f"import threading; print(threading.get_native_id(), file=open('{note}', 'w'))\n"
    client = [
        "from tests.daemons import call; from rpcstack.protocol.address import Address",
        f"call({tracker.address!r}, {kernel(body + 'time.sleep(60)')!r}, limit_s=4)",
    ]
    with subprocess.Popen([sys.executable, "-c", "\n".join(client)], stderr=subprocess.PIPE) as run:
        thread = int(until(lambda: note.exists() and note.read_text()))
        failed = ctypes.CDLL(None).ptrace(seize, thread, None, ctypes.c_long(trace_exit))
        skip_unless(not failed, "calls of ptrace")
        try:
            assert f"{SessionTimeout.__module__}.SessionTimeout: " in run.stderr.read().decode()

            def states():
                shown = command("rpcstack", "query", "--json", f"--tracker={tracker.address}")
                return [one["state"] for one in json.loads(shown.stdout)["server_info"]]

            until(lambda: "stuck" in states())
            assert summary(tracker.address).queue("board").total == 0
            assert "cannot be killed" in server.log
        finally:
            os.waitpid(thread, any_thread)
            ctypes.CDLL(None).ptrace(detach, thread, None, None)

    assert call(tracker.address, kernel("return 1")) == 1
    until(lambda: [one.is_stuck for one in summary(tracker.address).server_info] == [False])


@pytest.mark.parametrize("runtime", ["python", pytest.param("tvm", marks=pytest.mark.tvm)])
def test_every_line_of_a_json_log_is_json(daemons, runtime):
    tracker = daemons.tracker()
    server = daemons.server(tracker, "--log-json", runtime=runtime)
    if runtime == "python":
        body = "os.write(1, b'half \\xff'); os.write(2, b'{1}\\n'); os.abort()"
        with pytest.raises(WorkerCrashed):
            call(tracker.address, kernel(body))
    else:
        until(lambda: summary(tracker.address).queue("board").free)
        server.tree()[-1].send_signal(11)  # TVM's handler prints a backtrace.
        until(lambda: "Segfault" in server.log)
    server.process.terminate()
    server.process.wait()

    printed = [line["text"] for line in lines(server) if line["event"] == "Output"]
    assert {"half \ufffd", "{1}"} <= set(printed) if runtime == "python" else len(printed) > 1


def test_the_error_that_ends_a_daemon_is_json_too():
    ran = command("rpcstack", "tracker", "--log-json", "--host=192.0.2.1")
    assert (ran.returncode, json.loads(ran.stderr)["event"]) == (1, "Stopped")
    assert "cannot listen on" in json.loads(ran.stderr)["reason"]


def test_daemons_whose_log_is_never_read(daemons):
    reading, writing = os.pipe()
    fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, 4096)
    os.write(writing, bytes(4096))
    redirect = ["sh", "-c", f'exec "$@" >/proc/{os.getpid()}/fd/{writing} 2>&1', "sh"]
    tracker = daemons.tracker(prefix=redirect)
    server = daemons.server(tracker, prefix=redirect)
    flood = kernel("sys.stderr.write(('x' * 99 + '\\n') * 100_000); return 1")

    assert [call(tracker.address, flood, limit_s=30) for _ in range(3)] == [1, 1, 1]
    assert psutil.Process(server.process.pid).memory_info().rss < 60e6
    for daemon in server, tracker:
        daemon.process.terminate()
        assert daemon.process.wait(30) == 0
    os.close(reading)
    os.close(writing)


def test_a_server_started_with_its_standard_streams_closed(daemons):
    tracker = daemons.tracker()
    daemons.server(tracker, prefix=["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh"])
    assert call(tracker.address, kernel("return os.write(1, b'x') + os.write(2, b'x')")) == 2
