"""Real trackers and servers on loopback, started by hand as an operator would."""

import os
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest
import trio

from harness.targets.process.ports import claim_ports
from rpcstack.client import Devices, TrackerClient, TrackerLost
from rpcstack.host.linux import LinuxHost
from rpcstack.protocol.address import Address

OURS = {kind: ["-m", "rpcstack", kind] for kind in ("tracker", "server")}
OLD_SERVER = str(Path(__file__).with_name("old_server.py"))
STOCK = {
    kind: ["-m", f"tvm.exec.rpc_{kind}", "--host", "127.0.0.1"]
    for kind in ("tracker", "server", "proxy")
}


def until(condition, within_s=60):
    deadline = time.monotonic() + within_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result


def is_alive(process):
    return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


def command(name, *arguments, **options):
    """Like an installed script, it does not put its folder first on the path."""
    module = {"rpcharness": "harness"}.get(name, name)
    arguments = [sys.executable, "-P", "-m", module, *map(str, arguments)]
    ran = subprocess.run(arguments, capture_output=True, text=True, timeout=900, **options)
    assert "Traceback (most" not in ran.stderr, ran.stderr  # A crash exits with 1, like a verdict.
    return ran


def summary(address):
    async def ask():
        with suppress(TrackerLost), closing(await TrackerClient.connect(LinuxHost(), address)) as t:
            return await t.summary()

    return trio.run(ask)


def call(tracker, source, key="board", limit_s=10):
    """Run a Python function named f on some device."""

    async def trial():
        with Devices(LinuxHost(), tracker, key, limit_s=limit_s, give_up_s=30) as devices:
            session = await devices.open()
        with session:
            await session.upload("kernel.py", source.encode())
            return await session.call(await session.load_function("kernel.py", "f"))

    return trio.run(trial)


@dataclass
class Daemon:
    process: subprocess.Popen
    address: Address
    log_path: Path

    @property
    def log(self):
        return self.log_path.read_text()

    def tree(self):
        with suppress(psutil.NoSuchProcess):
            top = psutil.Process(self.process.pid)
            return [top, *top.children(recursive=True)]
        return []

    def signal_all(self, verb):
        for process in self.tree():
            with suppress(psutil.NoSuchProcess):
                getattr(process, verb)()

    def kill(self):
        if self.process.poll() is None:
            self.signal_all("suspend")
            self.signal_all("kill")
            self.process.wait()

    def is_listening(self):
        assert self.process.poll() is None, self.log
        for process in self.tree():
            with suppress(psutil.NoSuchProcess):
                if any(one.status == "LISTEN" for one in process.net_connections("tcp")):
                    return True
        return False


class Daemons(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self._count = 0

    def free_port(self):
        return self.enter_context(claim_ports("127.0.0.1")).start

    def start(self, arguments, port=None, env=(), prefix=(), ports=1):
        port = port or self.free_port()
        self._count += 1
        log_path = self.folder / f"daemon-{self._count}.log"
        (temporary := self.folder / "tmp").mkdir(exist_ok=True)
        own = {"TMPDIR": str(temporary), "XDG_STATE_HOME": str(self.folder / "state")}
        with log_path.open("w") as log:
            process = subprocess.Popen(
                [
                    *prefix,
                    sys.executable,
                    *arguments,
                    f"--port={port}",
                    f"--port-end={port + ports}",
                ],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.folder,
                env=os.environ | own | dict(env),
            )
        daemon = Daemon(process, Address("127.0.0.1", port), log_path)
        self.callback(daemon.kill)
        return daemon

    def tracker(self, *flags, stock=False, **options):
        tracker = self.start([*(STOCK if stock else OURS)["tracker"], *flags], **options)
        until(tracker.is_listening)
        return tracker

    def server(
        self, tracker, *flags, key="board", runtime="python", stock=False, old=False, **options
    ):
        """With a tracker, returns once it is on offer."""
        arguments = STOCK["server"] if stock else [*OURS["server"], f"--runtime={runtime}"]
        if old:
            arguments = ["-P", OLD_SERVER, "server", "--runtime=python"]
        arguments = [*arguments, f"--key={key}", *flags]
        if not tracker:
            server = self.start(arguments, **options)
            until(server.is_listening)
            return server
        free = summary(tracker.address).queue(key).free
        server = self.start([*arguments, f"--tracker={tracker.address}"], **options)
        until(lambda: server.is_listening() and summary(tracker.address).queue(key).free > free)
        return server


def skip(reason):
    (pytest.fail if os.environ.get("TESTS_MAY_NOT_SKIP") else pytest.skip)(reason)


def skip_unless(is_permitted, what):
    if not is_permitted:
        skip(f"{what} are not permitted here")


def need_programs(*names):
    for name in names:
        if not shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin:/sbin"):
            skip(f"{name} is not installed")


def need_namespaces(*command):
    """`command` makes them, and exits with 0."""
    skip_unless(not subprocess.run(command, capture_output=True).returncode, "such namespaces")
