"""A stock server behind the gateway, beside one reached directly: python -m benchmarks.gateway"""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks.overhead import ROUNDS, Client, print_rows
from tests.boards.board import LAB, Board, is_in_a_lab
from tests.daemons import Daemons, summary, until
from tests.gateways import STOCK, Gateway

DEVICES = 50


def compare(daemons: Daemons, way: str) -> None:
    with ExitStack() as stack:
        where = {} if way == "local" else stack.enter_context(Board(daemons.folder, way)).where
        direct = daemons.tracker("--silent", stock=True)
        daemons.server(direct, stock=True, env=STOCK["environment"])
        for is_stock in False, True:
            tracker = daemons.tracker("--silent", stock=is_stock)
            gateway = Gateway(daemons, {"name": "pi", **STOCK, **where}, flags=(), tracker=tracker)
            gateway.until_idle("pi")
            figures = [(Client.trial, "one trial", "ms", None, ROUNDS)]
            if not is_stock:
                has_goals = way == "local"
                figures = [
                    (Client.trial, "one trial", "ms", has_goals and 1.0, ROUNDS),
                    (Client.upload, "a 32 MB upload", "ms", has_goals and 1.15, ROUNDS),
                    (Client.call, "one call inside a session", "ms", None, 1),
                ]
            setting = f", {way}" + ", on the stock tracker" * is_stock
            print_rows(figures, (Client(direct), Client(tracker)), setting)
            gateway.daemon.process.terminate()
            gateway.daemon.process.wait()


def weigh(daemons: Daemons) -> None:
    devices = ({"name": f"board-{number}", **STOCK} for number in range(DEVICES))
    gateway = Gateway(daemons, *devices, flags=["--start-timeout=600", "--heartbeat=10"])
    until(lambda: summary(gateway.tracker.address).queue("board").free == DEVICES, within_s=600)
    assert [gateway.run() for _ in range(2 * DEVICES)] == ["ok"] * 2 * DEVICES
    top, *below = gateway.daemon.tree()
    shells = [one for one in below if one.environ().get("RPCSTACK_MARK", "").endswith("-shell")]
    own, theirs = (
        sum(one.memory_full_info().pss for one in group) / 1e6 for group in ([top], shells)
    )
    print(f"\n{DEVICES} local devices: {own:.0f} MB in the gateway, {theirs:.0f} MB in its shells")


def main() -> None:
    if is_in_a_lab():
        with tempfile.TemporaryDirectory() as folder, Daemons(Path(folder)) as daemons:
            return weigh(daemons) if sys.argv[1] == "memory" else compare(daemons, sys.argv[1])
    print(
        "| figure | direct | gateway | ratio | goal |\n| --- | --- | --- | --- | --- |", flush=True
    )
    path = os.environ["PATH"] + ":/usr/sbin"
    ways = [way for way in ("ssh", "adb") if shutil.which(f"{way}d", path=path)]
    for part in "local", *ways, "memory":
        subprocess.run([*LAB, sys.executable, "-m", "benchmarks.gateway", part], check=True)


if __name__ == "__main__":
    main()
