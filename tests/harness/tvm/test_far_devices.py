"""Jobs in containers and on remote devices, in real namespaces."""

import json
import sys

import pytest

from tests.daemons import need_namespaces
from tests.harness.runs import only_line, run, troubles

pytestmark = pytest.mark.slow

BOX = ["unshare", "--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc"]
# Its own boot and its own beat folder: nothing of it can be seen from here.
FAR = [
    *BOX,
    *("sh", "-c"),
    'mount --bind boot /proc/sys/kernel/random/boot_id && mount -t tmpfs none beats && exec "$@"',
    "sh",
]
OTHER_BOOT = [
    *BOX,
    "sh",
    "-c",
    'mount --bind boot /proc/sys/kernel/random/boot_id && exec "$@"',
    "sh",
]
SERVER = [
    *("{python}", "-m", "rpcstack", "server", "--runtime=python", "--log-json", "--grace=1"),
    *("--tracker={tracker}", "--key={key}", "--port={port}", "--port-end={port_end}"),
]
UNSOUND = "--on-timeout=harness.controls:FinishWithoutKill"
NO_WATCHDOG = "--on-timeout=harness.controls:NoWatchdog"
HANG = "test_a_job[ and sleeps"


@pytest.fixture
def judge(tmp_path):
    def judge(command, keywords=HANG, *flags, remote=False, top=""):
        need_namespaces(*BOX, "true")
        (tmp_path / "beats").mkdir(exist_ok=True)
        (tmp_path / "boot").write_text("00000000-0000-0000-0000-000000000000\n")
        (tmp_path / "t.toml").write_text(
            f'format = 1\nkernels = "python"\n{top}\n[limits]\nrecover_s = 6\n'
            f"[server]\ncommand = {json.dumps(command)}\n"
            f'remote = {json.dumps(remote)}\nbeat_folder = "{tmp_path}/beats"\n'
        )
        return run(tmp_path, "t.toml", keywords, *flags)

    return judge


def death(results):
    (result,) = results.values()
    return next(finding for finding in result.findings if finding.check == "job is dead")


@pytest.mark.parametrize(
    ("wrapper", "remote"),
    [(BOX, False), (BOX + BOX, False), (BOX, True), (FAR, True)],
    ids=["container", "container in a container", "container called remote", "remote"],
)
def test_a_job_is_seen_dead_or_alive(judge, wrapper, remote):
    sound = judge([*wrapper, *SERVER], remote=remote)[1]
    unsound = judge([*wrapper, *SERVER, UNSOUND], remote=remote)[1]

    assert (troubles(sound), death(sound).verdict) == ({}, "held")
    assert (death(unsound).verdict, "was alive" in death(unsound).summary) == ("violated", True)


def test_a_job_that_has_stopped_in_a_container_is_seen_without_beats(judge):
    _, results = judge([*BOX, *SERVER, NO_WATCHDOG], "test_a_job[ and stops")
    assert "stopped or silent" in death(results).summary


def test_where_no_process_can_be_seen_beats_prove_life_and_nothing_proves_death(judge):
    alive, dead = (death(judge([*OTHER_BOOT, *SERVER, *more])[1]) for more in ([UNSOUND], []))

    assert (alive.verdict, "was still counting" in alive.summary) == ("violated", True)
    assert (dead.verdict, "cannot be seen" in dead.summary) == ("inconclusive", True)


def test_a_remote_job_that_blocks_its_device_is_in_doubt_and_can_be_expected(judge):
    command = [*FAR, *SERVER, NO_WATCHDOG]
    _, results = judge(command, HANG, "--write-expected=known.toml", remote=True)
    again, _ = judge(command, HANG, "--expected=known.toml", remote=True)

    assert death(results).verdict == "inconclusive"
    assert "no later session" in death(results).summary
    assert again.returncode == 0, again.stdout


def test_containers_whose_pids_collide(judge):
    _, results = judge(
        [*BOX, *SERVER], "one_of_two_devices_freezes", top='capabilities = ["launcher"]'
    )
    (result,) = results.values()
    servers = [account for account in result.ledger.accounts if account.role == "server"]

    assert troubles(results) == {}
    assert [one.machine for one in servers] == ["board-1", "board-2"]
    assert servers[0].pid == servers[1].pid
    assert all(one.peak_resident_bytes > 10e6 for one in servers)


def test_a_single_remote_board_skips_what_needs_two(judge, tmp_path):
    ran, results = judge(SERVER, "goes_to_another", remote=True)
    side_by_side, _ = judge(SERVER, HANG, "--jobs=2", remote=True)

    assert (ran.returncode, results) == (1, {})
    assert (
        "can run only 1; raise its server.devices"
        in (tmp_path / "reports/results.json").read_text()
    )
    assert "would fight over" in only_line(side_by_side)


# As adb's does: it accepts, and hangs up if the far end is dead. That dies after some connections.
FORWARD = """
import itertools, socket, subprocess, sys, threading
lives, port, *server = sys.argv[1:]
listener = socket.create_server(("127.0.0.2", int(port)))
subprocess.Popen([*server, "--host=127.0.0.1", "--custom-addr=127.0.0.2"])

def pump(source, sink):
    while data := source.recv(65536):
        sink.sendall(data)
    sink.shutdown(socket.SHUT_WR)

for count in itertools.count():
    near = listener.accept()[0]
    if count >= int(lives):
        near.close()
        continue
    far = socket.create_connection(("127.0.0.1", int(port)))
    for pair in (near, far), (far, near):
        threading.Thread(target=pump, args=pair).start()
"""


def test_a_dead_forward_is_not_the_servers_fault(judge, tmp_path):
    (tmp_path / "forward.py").write_text(FORWARD)

    def behind_a_forward(lives):
        command = [sys.executable, "forward.py", str(lives), "{port}", *SERVER]
        return judge(command, "server_goes_on", remote=True)

    assert "any forward on the way" in only_line(behind_a_forward(0)[0])
    ran, results = behind_a_forward(5)
    assert [one.outcome for one in results.values()] == ["inconclusive"]
    assert "hangs up before a word is sent; check the forward" in ran.stdout
