"""Stock TVM on one side of each wire, and our stack on the other."""

import os
import socket

import numpy as np
import pytest
import trio
import tvm
from tvm import rpc, te

from harness.kernels import library as kernels
from harness.tvm.artifacts import native_artifact
from rpcstack.client import Devices
from rpcstack.host.linux import LinuxHost
from tests.daemons import OURS, STOCK, Daemons, command, summary, until

pytestmark = pytest.mark.tvm


def request(tracker, key="board", **options):
    return rpc.connect_tracker(*tracker.address).request(key, **options)


def run_kernel(session, kernel):
    artifact = native_artifact(("cc",))
    session.upload(bytearray(artifact.data), artifact.name)
    return session.load_module(artifact.name)["run"](os.devnull, 1, 5, kernel.program(30))


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    with Daemons(tmp_path_factory.mktemp("ours")) as daemons:
        tracker = daemons.tracker()
        daemons.server(tracker, runtime="tvm")
        daemons.server(
            tracker, "--on-timeout=finish", "--relaunch-delay=0.1", runtime="tvm", key="app"
        )
        daemons.server(tracker, "--no-fork", runtime="tvm", key="fresh")
        daemons.server(tracker, key="python")
        yield tracker


@pytest.fixture(scope="module")
def add_one():
    a = te.placeholder((64,), name="a")
    b = te.compute(a.shape, lambda i: a[i] + 1, name="b")
    return tvm.compile(te.create_prim_func([a, b]), target="llvm").mod


def test_tvms_client_calls_a_python_function(ours):
    session = request(ours, "python")
    source = b"def f(text, n): return text * n\ndef g(n): return lambda m: n + m"
    session.upload(bytearray(source), "k.py")
    module = session.load_module("k.py")
    assert (module["f"]("é", 20), module["f"](b"a", 2), module["g"](1)(2.5)) == (
        "é" * 20,
        b"aa",
        3.5,
    )
    assert (session.listdir(""), session.download("k.py")) == ("k.py", source)


def test_our_client_on_tvms_tracker_and_server(daemons):
    tracker = daemons.tracker(stock=True)
    daemons.server(tracker, stock=True)

    async def trial():
        with (
            Devices(LinuxHost(), tracker.address, "board") as devices,
            await devices.open() as session,
        ):
            return await session.call("rpc.test.strcat", "é", 7)

    assert trio.run(trial) == "é:7"
    assert "board  1" in command("rpcstack", "query", "--port", tracker.address.port).stdout


@pytest.mark.parametrize("stock", ["tracker", "server"])
def test_a_mixed_farm(daemons, stock):
    tracker = daemons.tracker(stock=stock == "tracker")
    daemons.server(tracker, runtime="tvm", stock=stock == "server")
    assert [request(tracker).get_function("rpc.test.addone")(n) for n in (1, 2)] == [2, 3]


@pytest.mark.parametrize("key", ["board", "fresh"])
@pytest.mark.parametrize("suffix", [".so", ".o", ".tar"])
def test_modules_tensors_and_time_evaluators(ours, add_one, tmp_path, suffix, key):
    path = str(tmp_path / f"add_one{suffix}")
    (add_one.write_to_file if suffix == ".o" else add_one.export_library)(path)
    session = request(ours, key)
    session.upload(path)
    assert bytes(session.download_linked_module(f"add_one{suffix}")).startswith(b"\x7fELF")
    module, device = session.load_module(f"add_one{suffix}"), session.cpu()
    a = tvm.runtime.tensor(np.arange(64, dtype="float32"), device)
    b = tvm.runtime.empty((64,), "float32", device)

    assert module.time_evaluator("main", device, number=3)(a, b).mean > 0
    np.testing.assert_array_equal(b.numpy(), np.arange(64) + 1)


@pytest.mark.parametrize("suffix", [".so", ".o", ".tar", ".ll"])
def test_a_module_that_lies_on_the_device_or_needs_the_compiler(ours, add_one, tmp_path, suffix):
    path = tmp_path / f"add_one{suffix}"
    (add_one.export_library if suffix in (".so", ".tar") else add_one.write_to_file)(str(path))
    session = request(ours)
    session.upload(str(path))
    for name in str(path), path.name:
        a, b = (tvm.runtime.tensor(np.zeros(64, "float32"), session.cpu()) for _ in range(2))
        session.load_module(name)["main"](a, b)
        assert b.numpy().tolist() == [1] * 64
    assert list(tmp_path.iterdir()) == [path]


def test_every_function_of_a_stock_server_is_there(ours, daemons):
    def functions(session):
        listing = session.get_function("ffi.FunctionListGlobalNamesFunctor")()
        return {str(listing(number)) for number in range(listing(-1))}

    stock = functions(rpc.connect(*daemons.server(None, stock=True).address, "board"))
    assert "relax.run.nonzero" in stock  # TVM implements it in Python.
    assert stock - functions(request(ours)) == set()


def test_large_tensors_files_and_the_test_functions(ours):
    session = request(ours)
    data = np.random.default_rng(0).random(3_000_000)
    np.testing.assert_array_equal(tvm.runtime.tensor(data, session.cpu()).numpy(), data)
    session.upload(bytearray(data.tobytes()), "blob")
    assert bytes(session.download("blob")) == data.tobytes()
    session.remove("blob")
    assert session.listdir("") == ""
    assert session.get_function("rpc.test.add_to_lhs")(2)(3) == 5
    with pytest.raises(tvm.error.RPCError, match="on purpose"):
        session.get_function("rpc.test.except")("on purpose")
    assert session.get_function("tvm.contrib.random.random_fill_for_measure")


def test_a_multi_hop_session(daemons):
    near, far = (daemons.server(None, runtime="tvm", key=key) for key in ("near", "far"))
    onward = ["rpc.Connect", *far.address, "far", False]
    session = rpc.connect(*near.address, "near", session_constructor_args=onward)
    assert session.get_function("rpc.test.addone")(1) == 2
    until(lambda: "session 0 began" in far.log)


@pytest.mark.parametrize(
    ("key", "kernel", "error", "text"),
    [
        ("board", kernels.hang, tvm.error.RPCSessionTimeoutError, "time ran out"),
        ("app", kernels.hang, tvm.error.RPCSessionTimeoutError, "time ran out"),
        ("board", kernels.segfault, tvm.error.RPCError, "SIGSEGV"),
        ("board", kernels.exits_3, tvm.error.RPCError, "exited with code 3"),
    ],
)
def test_the_reason_is_still_the_last_error_after_clean_up(ours, key, kernel, error, text):
    native_artifact(("cc",))
    session = request(ours, key, session_timeout=1)
    with pytest.raises(error, match=text):
        run_kernel(session, kernel)
    for name in "kernel.so", "kernel.so.so", "":  # As MetaSchedule does.
        with pytest.raises(error, match=text):
            session.remove(name)


def test_tvms_query_prints_our_summary(ours):
    until(lambda: summary(ours.address).queue("board").free)
    ran = command("tvm.exec.query_rpc_tracker", "--port", ours.address.port)
    assert ["board", "1", "1", "0"] in [line.split() for line in ran.stdout.splitlines()]


def test_through_the_stock_proxy_on_our_tracker(daemons):
    tracker = daemons.tracker()
    proxy = daemons.start([*STOCK["proxy"], f"--tracker={tracker.address}", "--web-port=0"])
    until(proxy.is_listening)
    for _ in range(2):
        flags = ["--through-proxy", "--host=127.0.0.1", "--key=board"]
        daemons.start([*OURS["server"], *flags], port=proxy.address.port)
    until(lambda: summary(tracker.address).queue("board").total == 2)

    assert [request(tracker).get_function("rpc.test.addone")(n) for n in range(3)] == [1, 2, 3]
    with pytest.raises(tvm.error.RPCSessionTimeoutError):
        run_kernel(request(tracker, session_timeout=1), kernels.hang)


def test_a_proxy_needs_no_key(daemons):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        flags = "--through-proxy", "--runtime=python"
        daemons.start([*OURS["server"], *flags], port=proxy.getsockname()[1])
        proxy.settimeout(60)
        with proxy.accept()[0] as server:
            assert server.recv(100).endswith(b"server:")
