"""The gateway in front of TVM's own server, on a test board, by a real sshd and a real adbd."""

import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import trio

from rpcstack.client import DeviceLost, Devices, SessionTimeout
from rpcstack.host.linux import LinuxHost
from rpcstack.tuner import tune
from tests.boards.board import WAYS, Board
from tests.daemons import command, is_alive, summary, until
from tests.gateways import (
    STOCK,
    STOCK_SERVER,
    Gateway,
    library,
    stick_in_a_driver,
    write_devices,
)

pytestmark = pytest.mark.boards

each_way = pytest.mark.parametrize("way", WAYS)


def sleepers(board):
    return [one for one in board.processes() if is_alive(one) and one.name() == "sleep"]


def during_a_hang(gateway, board, harm):
    with ThreadPoolExecutor() as pool:
        job = pool.submit(gateway.run, "sleep 300", limit_s=4)
        until(lambda: sleepers(board))
        harm()
        return job.result()


@each_way
@pytest.mark.long
def test_metaschedule_measures_every_trial_through_six_faults(daemons, tmp_path, way):
    with Board(tmp_path, way) as board:
        gateway = Gateway(daemons, {"name": "pi", "command": STOCK_SERVER, **board.where})
        script = (
            "-m",
            "benchmarks.tune_matmul",
            *map(str, gateway.tracker.address),
            "24",
            "ours",
            "1",
        )
        tuner = subprocess.Popen([sys.executable, *script], stdout=subprocess.PIPE, text=True)
        until(lambda: "session 1 began" in gateway.daemon.log, within_s=600)

        def serves_with_nothing_left():
            assert gateway.run() == "ok"
            assert sleepers(board) == []

        def is_out():
            gateway.until("pi", lambda one: one.is_out)
            return summary(gateway.tracker.address).queue("board").total == 0

        hang = gateway.run("sleep 300", limit_s=2)
        assert (type(hang), hang.told, hang.implicates_candidate) == (SessionTimeout, True, True)
        serves_with_nothing_left()

        assert gateway.run("(setsid sleep 300 &); sleep 0.2") == "ok"
        serves_with_nothing_left()

        crash = gateway.run("kill -SEGV $PPID")
        assert (type(crash), "crashed or exited" in str(crash)) == (DeviceLost, True)
        serves_with_nothing_left()

        error = during_a_hang(gateway, board, board.freeze)
        assert (type(error), error.implicates_candidate, is_out()) == (SessionTimeout, False, True)
        board.thaw()
        serves_with_nothing_left()

        error = during_a_hang(gateway, board, lambda: board.set_link("down"))
        assert (type(error), error.implicates_candidate, is_out()) == (SessionTimeout, False, True)
        board.set_link("up")
        serves_with_nothing_left()

        assert not gateway.run(f"{board.reboot[0]}; sleep 300", limit_s=4).implicates_candidate
        serves_with_nothing_left()
        assert (board.boots, gateway.listed()["pi"].reboots) == (2, 1)

        assert tuner.poll() is None, "the faults must fall within the run"
        outcome = json.loads(tuner.communicate()[0].splitlines()[-1])
        assert outcome == {"measured": 24, "failed": 0, "right": True}


@each_way
@pytest.mark.long
def test_the_reboot_report(daemons, tmp_path, way):
    """16 tasks of 10 trials. The first of task 5 sticks where only a reboot ends it."""

    async def build(script):
        return library(script)

    async def measure(session, built):
        await session.upload("job.so", built)
        await session.call(await session.load_function("job.so", "job"))

    async def run_tasks(tracker):
        tasks = [["true"] * 10 for _ in range(16)]
        tasks[4][0] = stick_in_a_driver(os.devnull)
        with Devices(LinuxHost(), tracker, "board", limit_s=3, give_up_s=120) as devices:
            return [one for task in tasks for one in await tune(devices, task, build, measure)]

    with Board(tmp_path, way) as board:
        gateway = Gateway(daemons, {"name": "pi", "reboot": board.reboot, **STOCK, **board.where})
        trials = trio.run(run_tasks, gateway.tracker.address)

        assert [one.outcome for one in trials] == ["ok"] * 40 + ["timeout"] + ["ok"] * 119
        assert [one.tries for one in trials] == [1] * 40 + [2] + [1] * 119
        assert (board.boots, gateway.until_idle("pi").reboots) == (3, 2)
        assert "SIGKILL has no effect" in gateway.daemon.log
        assert summary(gateway.tracker.address).queue("board").pending == 0


@each_way
def test_a_board_that_stays_frozen_has_its_power_cycled(daemons, tmp_path, way):
    with Board(tmp_path, way) as board:
        remedies = {"reboot": board.reboot, "power_cycle": board.power_cycle, "boot_s": 8}
        gateway = Gateway(daemons, {"name": "pi", **remedies, **STOCK, **board.where})
        gateway.until_idle("pi")
        board.freeze()
        gateway.until("pi", lambda one: one.is_out)

        assert gateway.run() == "ok"
        log = gateway.daemon.log
        assert log.index("(unreachable") < log.index("(rebooting") < log.index("(power-cycling")
        assert board.boots == 2


@each_way
def test_a_gateway_that_was_killed_clears_up_when_it_is_back(daemons, tmp_path, way):
    with Board(tmp_path, way) as board:
        gateway = Gateway(daemons, {"name": "pi", **STOCK, **board.where})

        def cut_off_and_kill():
            board.freeze()
            gateway.daemon.kill()
            # Its shell dies too, so that nothing on the board clears up by itself.
            for shell in board.marked():
                if shell.environ()["RPCSTACK_MARK"].endswith("-shell"):
                    shell.kill()
            board.thaw()

        gateway.until_idle("pi")
        with ThreadPoolExecutor() as pool:
            pool.submit(gateway.run, "touch litter; setsid sleep 300", limit_s=None)
            until(lambda: sleepers(board))
            cut_off_and_kill()
        left, folders = [one for one in board.marked() if is_alive(one)], board.files()
        assert (len(left) >= 3, len(folders)) == (True, 1)

        gateway.start()
        gateway.until_idle("pi")
        assert not any(map(is_alive, left))
        assert len(board.files()) == 1
        assert board.files() != folders

        gateway.daemon.process.terminate()
        assert gateway.daemon.process.wait() == 0
        until(lambda: not board.marked() and not board.files())
        assert not list(tmp_path.glob("tmp/rpcstack*"))
        for verb in ("forward", "reverse") if way == "adb" else ():
            listing = subprocess.run(["adb", verb, "--list"], capture_output=True, check=True)
            assert listing.stdout.split() == []


@each_way
def test_words_stay_words(tmp_path, way):
    words = ["a b", "it's", '"', "$(touch bad)", "`id`", "*", "", "é\n;", "\\", "{{x}}", "~"]
    with Board(tmp_path, way) as board:
        script = (
            f'for word; do printf "%s|" "$word"; done >{tmp_path}/words; pwd; echo $TMPDIR; exit 4'
        )
        device = {"name": "pi", "command": ["sh", "-c", script, "sh", *words], **board.where}
        file = write_devices(tmp_path / "devices.toml", device)
        ran = command("rpcstack", "gateway", file, "--check")

    assert (tmp_path / "words").read_text() == "".join(f"{word}|" for word in words).format()
    folder, temporary = ran.stdout.partition("exited with code 4: ")[2].strip().split("; ")
    assert folder == temporary
    assert folder.startswith(f"{board.temp_dir}/rpcstack-")


@pytest.mark.parametrize("way", WAYS[1:])
@pytest.mark.parametrize("tracker_port", [{}, {"tracker_port": 9190}], ids=["any port", "an app's"])
def test_the_private_tracker_is_closed_to_the_phones_network(daemons, tmp_path, way, tracker_port):
    with Board(tmp_path, way) as board:
        gateway = Gateway(daemons, {"name": "pi", **STOCK, **board.where, **tracker_port})
        assert gateway.run() == "ok"
        table = Path(f"/proc/{board.processes()[0].pid}/net")
        rows = [row.split() for name in ("tcp", "tcp6") for row in (table / name).open()]
        hosts = [row[1].split(":") for row in rows if row[3] == "0A"]
        assert {int(port, 16) for host, port in hosts if not int(host, 16)} == {5555}

        gateway.daemon.process.terminate()
        gateway.daemon.process.wait()
        assert subprocess.check_output(["adb", "reverse", "--list"]).split() == []


@pytest.mark.parametrize("way", WAYS[1:])
def test_check_finds_a_phone_that_a_reboot_would_strand(tmp_path, way):
    with Board(tmp_path, way) as board:
        device = {"name": "pi", **STOCK, **board.where, "reboot": board.reboot}
        file = write_devices(tmp_path / "devices.toml", device)
        said = {}
        for port in "", "5555":
            (board.folder / "bin/getprop").write_text(f"#!/bin/sh\necho {port}")
            (board.folder / "bin/getprop").chmod(0o755)
            said[port] = command("rpcstack", "gateway", file, "--check").stdout

    assert "a reboot would strand it" in said[""]
    assert said["5555"].startswith("pi: ok")


def test_check_says_what_is_wrong(tmp_path):
    with Board(tmp_path, "ssh") as board:
        (board.folder / "serve").write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"')
        (board.folder / "serve").chmod(0o755)
        devices = {
            "good": {"ssh": "pi@board", **STOCK, "command": ["./serve", *STOCK_SERVER[1:]]},
            "no route": {"ssh": "pi@198.19.0.1"},
            "no key": {"ssh": "pi@keyless"},
            "no host key": {"ssh": "pi@stranger"},
            "no binary": {"ssh": "pi@board", "reboot": ["no-reboot"]},
        }
        tables = [{"name": name, "command": ["tvm_none"], **rest} for name, rest in devices.items()]
        file = write_devices(tmp_path / "devices.toml", *tables)
        ran = command("rpcstack", "gateway", file, "--check")
        until(lambda: not board.marked() and not board.files())

    said = dict(line.split(": ", 1) for line in ran.stdout.splitlines())
    assert (ran.returncode, board.boots) == (1, 1)
    assert said["good"] == "ok, its server speaks TVM 0.21 or later"
    assert "Network is unreachable" in said["no route"]
    assert "accepts no key" in said["no key"]
    assert "host key is unknown" in said["no host key"]
    assert "'tvm_none' was not found" in said["no binary"]
    assert "'no-reboot', which is not on the device" in said["no binary"]
