"""Does a record tell the truth about a real farm? python -m benchmarks.recorded_night [MINUTES]

Four devices meet one fault each in every round: our server, a stock one behind a gateway, and two
stock ones on their own. The report's counts are then set beside what was injected.
"""

import itertools
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness.tvm.night import read_night
from harness.tvm.night.report import write_night
from tests.daemons import Daemons, summary, until
from tests.gateways import STOCK, Gateway, run_job

FAULTS = {
    "ours": ["timeout", "crash", "exit", "restart", "silence"],
    "gateway": ["timeout", "lost", "unhealthy"],
    "stock": ["silence", "disconnect", "nothing"],
    "flaky": ["long disconnect"],
}
SCRIPTS = {"timeout": "sleep 30", "crash": "kill -9 $PPID", "exit": "exit 99"}
SCRIPTS["lost"] = SCRIPTS["crash"]  # After which the stock server must be restarted.


class Farm:
    def __init__(self, daemons: Daemons, *tracker_flags: str) -> None:
        self.record = daemons.folder / "farm.jsonl"
        self.injected = {key: Counter() for key in FAULTS}
        self.sessions = Counter()
        self.tracker_restarts = 0
        self._daemons = daemons
        self._flags = f"--record={self.record}", *tracker_flags
        self._hot = daemons.folder / "hot"
        self.tracker = daemons.tracker(*self._flags)
        self._servers = {key: self._start(key) for key in ("ours", "stock", "flaky")}
        health = ["test", "!", "-e", str(self._hot)]
        device = {"name": "pi", "key": "gateway", "health": health, **STOCK}
        self._gateway = Gateway(daemons, device, flags=(), tracker=self.tracker)

    def run(self, minutes: float) -> None:
        """For at least as many rounds as it takes to inject each fault."""
        end = time.monotonic() + 60 * minutes
        for number in itertools.count():
            if number >= len(FAULTS["ours"]) and time.monotonic() > end:
                return
            with ThreadPoolExecutor(len(FAULTS)) as pool:
                list(pool.map(self._round, FAULTS, itertools.repeat(number)))
            if number % 10 == 2:
                self._restart_tracker()

    def _start(self, key: str, port: int | None = None):
        options = {"key": key, "port": port, "env": STOCK["environment"]}
        return self._daemons.server(self.tracker, runtime="tvm", stock=key != "ours", **options)

    def _job(self, key: str, script: str, limit_s: int = 20) -> object:
        outcome = run_job(self.tracker.address, script, key, limit_s)
        self.sessions[key] += 1
        return outcome

    def _until_free(self, key: str) -> None:
        until(lambda: summary(self.tracker.address).queue(key).free)

    def _round(self, key: str, number: int) -> None:
        with ThreadPoolExecutor(3) as clients:
            outcomes = clients.map(self._job, [key] * 12, ["sleep 0.2"] * 12)
        assert list(outcomes) == ["ok"] * 12
        self._until_free(key)
        self.injected[key].update(self._inject(key, FAULTS[key][number % len(FAULTS[key])]))
        self._until_free(key)

    def _inject(self, key: str, fault: str) -> list[str]:
        """Return the kinds that the tracker should count."""
        if fault in SCRIPTS:
            assert self._job(key, SCRIPTS[fault], limit_s=2) != "ok"
            return [fault, *["restart"] * (fault == "lost")]
        if fault == "unhealthy":
            self._job(key, f"touch {self._hot}")
            self._gateway.until("pi", lambda one: one.recovery == "unhealthy")
            self._hot.unlink()
            return [fault]
        if fault == "silence":
            time.sleep(5)  # A stock server's pace must be learned.
            self._servers[key].signal_all("suspend")
            until(lambda: not summary(self.tracker.address).queue(key).free)
            time.sleep(2)
            self._servers[key].signal_all("resume")
            time.sleep(3)  # It may have to connect again.
            return [fault]
        if fault == "nothing":
            return []
        self._servers[key].kill()
        time.sleep(9 if fault == "long disconnect" else 2)
        self._servers[key] = self._start(key, self._servers[key].address.port)
        return ["disconnect", *["restart"] * (key == "ours")]

    def _restart_tracker(self) -> None:
        time.sleep(0.5)  # What it has not written yet goes with it.
        self.tracker.kill()
        time.sleep(3)
        self.tracker = self._daemons.tracker(*self._flags, port=self.tracker.address.port)
        self.tracker_restarts += 1
        for key in FAULTS:
            self._until_free(key)


def main() -> None:
    minutes, *tracker_flags = sys.argv[1:] or ["10"]
    with tempfile.TemporaryDirectory() as folder, Daemons(Path(folder)) as daemons:
        farm = Farm(daemons, *tracker_flags)
        farm.run(float(minutes))
        time.sleep(1)
        night = read_night(farm.record)
    print(write_night(night, Path("reports/night")))
    print("| device | sessions opened | reported | injected | reported |" + "\n|" + " --- |" * 5)
    for one in night.devices:
        counts = dict(farm.injected[one.key]), one.failures
        print(f"| {one.key} | {farm.sessions[one.key]} | {one.sessions} | %s | %s |" % counts)
    print(f"tracker restarts: {farm.tracker_restarts}, reported {night.tracker_restarts}")


if __name__ == "__main__":
    main()
