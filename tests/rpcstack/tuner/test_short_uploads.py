"""On a full disk, TVM's own server stores what fits of an upload and reports success."""

import pytest
import trio

from rpcstack.client import Devices
from rpcstack.host.linux import LinuxHost
from rpcstack.tuner import RetryPolicy, tune

pytestmark = pytest.mark.tvm


def test_a_candidate_that_did_not_fit_is_not_blamed_and_a_broken_one_is(daemons):
    tracker, room = daemons.tracker(), 1 << 16
    limited = {"prefix": ["prlimit", f"--fsize={room}"], "env": {"TVM_USE_RUNTIME_LIB": "1"}}
    daemons.server(tracker, stock=True, **limited)

    async def build(size):
        return bytes(size)

    async def measure(session, data):
        await session.upload("k.so", data)
        if data:
            await session.load_function("k.so", "f")

    async def run():
        with Devices(LinuxHost(), tracker.address, "board", give_up_s=30) as devices:
            retry = RetryPolicy(losses=1)
            return await tune(devices, [0, room, room + 1], build, measure, retry=retry)

    trials = trio.run(run)
    assert [one.outcome for one in trials] == ["ok", "error", "set-aside"]
    assert "k.so was stored short of its 65537 bytes" in trials[2].error
