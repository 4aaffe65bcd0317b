"""Behind TVM's own proxy, every device has the same address."""

import pytest
import trio

from rpcstack.client import Devices
from rpcstack.host.linux import LinuxHost
from rpcstack.tuner import Shape, tune
from tests.daemons import OURS, STOCK, summary, until

pytestmark = pytest.mark.tvm

SOURCE = "import os\ndef f(): return {} / dict(well=1, sick=0, fast=10)[os.environ['STATE']]"

# Our server without its name, as a stock one is.
NAMELESS = (
    "import runpy; from rpcstack.protocol import handshake; encode = handshake.encode; "
    "handshake.encode = lambda greeting: encode(greeting._replace(device=None)); "
    "runpy.run_module('rpcstack', run_name='__main__')"
)


def tune_behind_a_proxy(daemons, states, candidates, server=("-c", NAMELESS, "server"), **options):
    tracker = daemons.tracker()
    proxy = daemons.start([*STOCK["proxy"], f"--tracker={tracker.address}", "--web-port=0"])
    until(proxy.is_listening)
    for state in states:
        flags = ["--through-proxy", "--host=127.0.0.1", "--key=board", "--runtime=python"]
        daemons.start([*server, *flags], port=proxy.address.port, env={"STATE": state})
    until(lambda: summary(tracker.address).queue("board").free == len(states))

    async def build(candidate):
        return SOURCE.format(candidate).encode()

    async def measure(session, source):
        await session.upload("k.py", source)
        return await session.call(await session.load_function("k.py", "f"))

    async def run():
        with Devices(LinuxHost(), tracker.address, "board", give_up_s=30) as devices:
            return await tune(
                devices, candidates, build, measure, shape=Shape(measurers=1), **options
            )

    return trio.run(run)


def test_a_bad_candidate_is_blamed_and_the_proxy_is_named_once(daemons, caplog):
    trials = tune_behind_a_proxy(daemons, ["well", "well"], [1, "oops", 2])

    assert [(one.outcome, one.tries) for one in trials] == [("ok", 1), ("error", 2), ("ok", 1)]
    assert caplog.text.count("cannot be told apart") == 1


def test_a_sick_device_there_rests_nobody_and_convicts_nobody(daemons, caplog):
    trials = tune_behind_a_proxy(daemons, ["sick", "well"], range(1, 9))

    assert {one.outcome for one in trials} <= {"ok", "set-aside"}
    assert {one.value - one.index for one in trials if one.outcome == "ok"} == {1}
    assert "resting" not in caplog.text


def test_our_servers_there_are_told_apart_so_no_false_timing_is_kept(daemons, caplog):
    states = ["fast", "sick", "well", "well"]
    trials = tune_behind_a_proxy(daemons, states, range(1, 9), OURS["server"], seconds=float)

    assert [one.value for one in trials] == list(range(1, 9))
    assert ("resting" in caplog.text, "speed 10.00" in caplog.text) == (True, True)
    assert "cannot be told apart" not in caplog.text
