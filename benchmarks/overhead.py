"""Our stack beside stock TVM, in one run, through its own client: python -m benchmarks.overhead"""

import os
import socket
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import tvm
from tvm import rpc
from tvm.rpc import base

from benchmarks.wire import Peer, cpu_s, memory_mb, pump_grants
from harness.kernels import Kernel
from harness.kernels import library as kernels
from harness.tvm.artifacts import native_artifact
from tests.daemons import Daemon, Daemons, summary, until

ROUNDS = 5
LIMIT_S = 0.3
LIBRARY = native_artifact(("cc",))


def timed_ms(action: Callable[[], object], times: int) -> float:
    samples = []
    for _ in range(times):
        began = time.perf_counter()
        action()
        samples.append(1000 * (time.perf_counter() - began))
    return statistics.median(samples)


class Client:
    """TVM's own client, on a tracker that has one device. Each public method is a figure."""

    def __init__(self, tracker: Daemon) -> None:
        self._tracker = tracker
        self._client = rpc.connect_tracker(*tracker.address)

    def _trial(self, kernel: Kernel = kernels.good, limit_s: float = 10) -> None:
        session = self._client.request("board", session_timeout=limit_s)
        session.upload(bytearray(LIBRARY.data), LIBRARY.name)
        try:
            session.load_module(LIBRARY.name)["run"](os.devnull, 1, 1, kernel.program(30))
        finally:
            session.get_function("CloseRPCConnection")()

    def _session(self) -> Any:
        return self._client.request("board")

    def trial(self) -> float:
        return timed_ms(self._trial, 20)

    def call(self) -> float:
        add_one = self._session().get_function("rpc.test.addone")
        return timed_ms(lambda: add_one(1), 3000)

    def upload(self) -> float:
        session, data = self._session(), bytearray(32 << 20)
        return timed_ms(lambda: session.upload(data, "blob"), 2)


class Stack(Client):
    """One tracker and one server, both stock or both ours."""

    def __init__(self, daemons: Daemons, stock: bool, runtime_only: bool, *flags: str) -> None:
        env = {"TVM_USE_RUNTIME_LIB": str(int(runtime_only))}
        self._new_tracker = partial(daemons.tracker, "--silent", stock=stock)
        super().__init__(self._new_tracker())
        self._server = daemons.server(self._tracker, *flags, runtime="tvm", stock=stock, env=env)

    def recovery(self) -> float:
        samples = []
        for _ in range(3):
            until(lambda: summary(self._tracker.address).queue("board").free)
            grant = Peer(self._tracker.address).ask([4, "board", "", 1])[1]
            began = time.perf_counter()
            session = rpc.connect(*grant, session_timeout=LIMIT_S)
            session.upload(bytearray(LIBRARY.data), LIBRARY.name)
            run = session.load_module(LIBRARY.name)["run"]
            with suppress(tvm.error.RPCSessionTimeoutError):
                run(os.devnull, 1, 1, kernels.hang.program(30))
            self._trial()
            samples.append(1000 * (time.perf_counter() - began - LIMIT_S))
        return statistics.median(samples)

    def grant(self) -> float:
        server, client = Peer(self._tracker.address), Peer(self._tracker.address)

        def exchange() -> None:
            server.ask([3, "stub", [1, "stub:1"], None])
            client.ask([4, "stub", "", 1])

        return timed_ms(exchange, 20)

    def message(self) -> float:
        with socket.create_connection(self._tracker.address) as sock:
            sock.sendall(base.RPC_TRACKER_MAGIC.to_bytes(4, "little"))
            base.recvall(sock, 4)
            return timed_ms(lambda: (base.sendjson(sock, [1]), base.recvjson(sock)), 10)

    def tracker_cpu(self) -> float:
        before_s = cpu_s(self._tracker)
        pump_grants(self._tracker.address, 20_000)
        return (cpu_s(self._tracker) - before_s) / 20_000 * 1e6

    def tracker_growth(self) -> float:
        tracker = self._new_tracker()
        pump_grants(tracker.address, 1000)
        before_mb = memory_mb(tracker, "uss")
        peers = pump_grants(tracker.address, 100_000)  # Still connected, as a night's would be.
        growth_mb = memory_mb(tracker, "uss") - before_mb
        del peers
        tracker.kill()
        return growth_mb

    def tracker_memory(self) -> float:
        return memory_mb(self._tracker, "pss")

    def server_memory(self) -> float:
        until(lambda: summary(self._tracker.address).queue("board").free)
        return memory_mb(self._server, "pss")


FIGURES = (
    (Stack.tracker_memory, "tracker memory (PSS, all its processes)", "MB", 0.2, 1),
    (Stack.server_memory, "idle server memory, likewise", "MB", 0.75, 1),
    (Stack.trial, "one trial: request, connect, upload, load, call, close", "ms", 0.07, ROUNDS),
    (Stack.recovery, "from a hung job's deadline to the end of the next trial", "ms", 0.25, ROUNDS),
    (Stack.grant, "offer, request and grant", "ms", 0.02, ROUNDS),
    (Stack.message, "one tracker message, written as TVM writes it", "ms", 0.02, ROUNDS),
    (Stack.call, "one call inside a session", "ms", 1.25, 3 * ROUNDS),
    (Stack.upload, "a 32 MB upload", "ms", 1.1, 3 * ROUNDS),
    (Stack.tracker_cpu, "tracker CPU for each grant, 500 deep", "µs", 1.0, ROUNDS),
    (Stack.tracker_growth, "tracker memory growth over 100,000 grants", "MB", 0.1, 1),
)


# With both servers set up alike. These have no goal.
LIKE_FOR_LIKE = (
    (Stack.server_memory, "idle server memory", "MB", None, 1),
    (Stack.trial, "one trial", "ms", None, ROUNDS),
)


def compare(
    figures: Sequence[tuple], runtime_only: tuple[bool, bool], setting: str = "", *our_flags: str
) -> None:
    with tempfile.TemporaryDirectory() as folder, Daemons(Path(folder)) as daemons:
        stacks = (
            Stack(daemons, True, runtime_only[0]),
            Stack(daemons, False, runtime_only[1], *our_flags),
        )
        print_rows(figures, stacks, setting)


def print_rows(figures: Sequence[tuple], pair: Sequence[Client], setting: str) -> None:
    for figure, name, unit, goal, rounds in figures:
        # In turns, so that the machine's moods reach both alike.
        samples = [[figure(one) for one in pair] for _ in range(rounds)]
        stock, ours = map(statistics.median, zip(*samples, strict=True))
        verdict = f"{goal or ''}" + (", missed" if goal and ours > goal * stock else "")
        row = f"{stock:.3g} {unit}", f"{ours:.3g} {unit}", f"{ours / stock:.3f}", verdict
        print(f"| {name}{setting} |", " | ".join(row), "|", flush=True)


def main() -> None:
    print("| figure | stock | ours | ratio | goal |\n| --- | --- | --- | --- | --- |")
    compare(FIGURES, runtime_only=(False, True))
    compare(LIKE_FOR_LIKE, (False, False), ", both with TVM's compiler")
    compare(LIKE_FOR_LIKE, (True, True), ", both runtime-only")
    compare(LIKE_FOR_LIKE[1:], (False, True), ", ours with no worker", "--on-timeout=finish")


if __name__ == "__main__":
    main()
