"""A real gateway with its tracker, and jobs that are shell commands."""

import shlex
import signal
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import tomlkit
import trio

from rpcstack.client import Devices, RpcError
from rpcstack.host.linux import LinuxHost
from tests.daemons import summary, until

WHERE = "--port={port}", "--port-end={port_end}", "--tracker={tracker}", "--key={key}"
STOCK_SERVER = [sys.executable, "-m", "tvm.exec.rpc_server", "--host=127.0.0.1", *WHERE]
STOCK = {"command": STOCK_SERVER, "environment": {"TVM_USE_RUNTIME_LIB": "1"}}
# Runs a command without the gateway's second mark, as a container or an app is run.
UNTAGGED = ["/usr/bin/prlimit", "--locks=unlimited:"]
QUICK = "--heartbeat=0.5", "--relaunch-delay=0.2"

# In a script, $PPID is the job's process, and `exit 99` makes that exit too. `exit 98` makes it
# leave a daemon that holds all its descriptors.
# It has both spellings of the symbol, for every release of TVM.
JOB = """
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>
int job(void) {
  signal(SIGTERM, SIG_IGN);
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  static const char script[] = {%s, 0};
  int status = system(script);
  if (WEXITSTATUS(status) == 99) exit(3);
  if (WEXITSTATUS(status) == 98) return fork() ? 0 : (sleep(300), _exit(0), 0);
  return status ? -1 : 0;
}
void *__TVMAPISetLastError;
int __tvm_ffi_job(void) { return job(); }
"""
# A tracer that asks to see a process's exit holds it there, as a driver would. It has no mark.
TRACER = (
    "import ctypes, sys, time; "
    "ctypes.CDLL(None).ptrace(0x4206, int(sys.argv[1]), None, ctypes.c_long(0x40)); time.sleep(300)"
)


def stick_in_a_driver(note):
    """The script of a job that SIGKILL cannot end, until the process in the note does."""
    unmarked = shlex.join([*UNTAGGED, "env", "-i"])
    tracer = f"{unmarked} {sys.executable} -c 'import os; os.closerange(3, 99); {TRACER}' $PPID"
    return f"(cd /; {tracer} </dev/null >/dev/null 2>&1 & echo $! >{note}); sleep 300"


@cache
def library(script):
    with tempfile.TemporaryDirectory() as folder:
        source = JOB % ", ".join(f"(char){byte}" for byte in script.encode())
        command = "cc", "-shared", "-fPIC", "-xc", "-", "-o", f"{folder}/job.so"
        subprocess.run(command, input=source, text=True, check=True)
        return Path(folder, "job.so").read_bytes()


def run_job(tracker, script="true", key="board", limit_s=20):
    """One session with no retry: "ok", or the client's error."""

    async def run():
        options = {"limit_s": limit_s, "give_up_s": 120, "priority": 9}
        with Devices(LinuxHost(), tracker, key, **options) as devices:
            session = await devices.open()
        try:
            with session:
                await session.upload("job.so", library(script))
                await session.call(await session.load_function("job.so", "job"))
        except RpcError as error:
            return error
        return "ok"

    return trio.run(run)


def write_devices(path, *devices):
    tables = [{"key": "board", **device} for device in devices]
    path.write_text(tomlkit.dumps({"format": 1, "device": tables}))
    return path


class Gateway:
    def __init__(self, daemons, *devices, flags=QUICK, tracker=None, env=()):
        self.tracker = tracker or daemons.tracker()
        self.file = write_devices(daemons.folder / "devices.toml", *devices)
        arguments = ["-m", "rpcstack", "gateway", self.file, f"--tracker={self.tracker.address}"]
        port, ports = daemons.free_port(), max(10, len(devices))
        self._start = lambda: daemons.start([*arguments, *flags], port, env, ports=ports)
        self.start()

    def start(self):
        self.daemon = self._start()

    def reload(self, *devices):
        write_devices(self.file, *devices)
        self.daemon.process.send_signal(signal.SIGHUP)

    def listed(self):
        assert self.daemon.process.poll() is None, self.daemon.log
        return {server.name: server for server in summary(self.tracker.address).server_info}

    def until(self, name, matches, within_s=90):
        """Return what the tracker shows of that device, once it matches."""
        try:
            return until(
                lambda: (one := self.listed().get(name)) and matches(one) and one, within_s
            )
        except AssertionError as error:
            error.add_note(self.daemon.log[-5000:])
            raise

    def until_idle(self, name):
        return self.until(name, lambda one: one.state == "idle" and not one.is_out)

    def run(self, script="true", key="board", limit_s=20):
        return run_job(self.tracker.address, script, key, limit_s)
