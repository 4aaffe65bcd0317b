"""MetaSchedule through faults, on stock TVM and on our stack: python -m benchmarks.night"""

import json
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tests.daemons import Daemon, Daemons, until

TRIALS = 24
FAULTS = ("segfault", "reboot", "freeze", "tracker restart")
_NOT_RUNNING = (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE)
SCRIPT = Path(__file__).with_name("tune_matmul.py")


class Night:
    """A tracker, sound and sick servers, and a tuning script."""

    def __init__(
        self,
        daemons: Daemons,
        stock: bool,
        runner: str,
        sound: int = 2,
        sick: int = 0,
        trials: int = TRIALS,
    ) -> None:
        self._daemons, self._stock = daemons, stock
        self.tracker = daemons.tracker(stock=stock)
        self.servers = [
            daemons.server(self.tracker, runtime="tvm", stock=stock) for _ in range(sound)
        ]
        # Their linker is broken, so they take sessions and can load no kernel.
        self.sick = [
            daemons.server(self.tracker, runtime="tvm", stock=stock, env={"CXX": "false"})
            for _ in range(sick)
        ]
        self.log = daemons.folder / "tuner.log"
        with self.log.open("w") as log:
            arguments = [SCRIPT, *self.tracker.address, trials, runner, sound + sick]
            process = subprocess.Popen(
                [sys.executable, *map(str, arguments)], stdout=log, stderr=log
            )
        self.tuner = Daemon(process, self.tracker.address, self.log)
        daemons.callback(self.tuner.kill)

    def strike(self, fault: str) -> None:
        """Each fault waits until a candidate is being timed."""
        victim = self.servers[fault == "freeze"]
        worker = until(lambda: self._stop_in_mid_trial(victim), within_s=400)
        if fault == "segfault":
            worker.send_signal(signal.SIGSEGV)
            worker.resume()
            psutil.wait_procs([worker], timeout=5)
        elif fault == "freeze":
            victim.signal_all("suspend")
        elif fault == "reboot":
            victim.kill()
            self.servers[0] = self._daemons.start(victim.process.args[1:-2], victim.address.port)
        else:
            self.tracker.kill()
            worker.resume()
            self.tracker = self._daemons.tracker(stock=self._stock, port=self.tracker.address.port)

    def outcome(self, within_s: float) -> dict[str, object] | str:
        try:
            status = self.tuner.process.wait(within_s)
        except subprocess.TimeoutExpired:
            return f"still not finished {within_s:g} s after the last fault"
        last_line = self.tuner.log.strip().splitlines()[-1]
        return f"stopped: {last_line}" if status else json.loads(last_line)

    def _stop_in_mid_trial(self, server: Daemon) -> psutil.Process | None:
        """A worker, stopped while its client still needs it. A later fault would hit nothing."""
        assert self.tuner.process.poll() is None, f"tuning ended first:\n{self.tuner.log[-3000:]}"
        for process in filter(_is_in_mid_trial, server.tree()):
            with suppress(psutil.NoSuchProcess):
                process.suspend()
                until(lambda one=process: one.status() in _NOT_RUNNING)
                if _is_in_mid_trial(process):
                    return process
                process.resume()
        return None


def _is_in_mid_trial(process: psutil.Process) -> bool:
    """It has loaded a candidate, and has yet to answer the request to remove that file."""
    with suppress(OSError):
        maps = Path(f"/proc/{process.pid}/maps").read_text().splitlines()
        return any("/tvm_tmp_mod" in line and not line.endswith("(deleted)") for line in maps)
    return False


def main() -> None:
    # Stock TVM meets each fault alone, since one can hide the next.
    nights = [*((True, (fault,)) for fault in FAULTS), (False, FAULTS)]
    for stock, faults in nights:
        with tempfile.TemporaryDirectory() as folder, Daemons(Path(folder)) as daemons:
            night = Night(daemons, stock, "stock" if stock else "ours")
            for fault in faults:
                night.strike(fault)
            began = time.monotonic()
            outcome = night.outcome(within_s=120)
            took_s = time.monotonic() - began
            print(
                f"{'stock' if stock else 'ours'}, {', '.join(faults)}: {outcome} ({took_s:.0f} s)"
            )
    for runner in "stock", "ours":
        with tempfile.TemporaryDirectory() as folder, Daemons(Path(folder)) as daemons:
            outcome = Night(daemons, True, runner, sick=2, trials=32).outcome(within_s=600)
            print(f"{runner} runner, stock farm, two of four devices sick: {outcome}")


if __name__ == "__main__":
    main()
