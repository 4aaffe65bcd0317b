"""`rpcharness check` on farms that it did not start."""

import itertools

import pytest
import trio

from harness.history.description import Limits
from harness.kernels.library import FAULTY
from harness.results import Run
from harness.tvm.driver.survey import list_devices
from harness.tvm.preflight import Preflight
from rpcstack.client import Devices
from rpcstack.host.linux import LinuxHost
from tests.daemons import command, summary, until


@pytest.fixture
def check(tmp_path):
    (tmp_path / "beats").mkdir()

    def run(address, *flags, key="board", **options):
        flags = [f"--tracker={address}", f"--key={key}", f"--beat-folder={tmp_path}/beats", *flags]
        return command("rpcharness", "check", "--session-limit=1", *flags, cwd=tmp_path, **options)

    return run


@pytest.mark.tvm
def test_each_device_of_a_mixed_farm_gets_each_kernel(daemons, check, tmp_path):
    hub = daemons.tracker()
    servers = [daemons.server(hub, runtime=runtime) for runtime in ("python", "tvm")]
    ran = check(hub.address, "--yes")
    results = Run.read(tmp_path / "reports/results.json").results

    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert "Safe to leave overnight? Yes." in ran.stdout
    for server in servers:
        assert sum(one.device == str(server.address) for one in results) == 1 + len(FAULTY)
        assert server.log.count("time ran out") == sum(one.fate == "hangs" for one in FAULTY)
        assert str(server.address) in ran.stdout.partition("scenarios ran on")[2]
    assert not list((tmp_path / "beats").iterdir())


@pytest.mark.tvm
@pytest.mark.long
def test_a_stock_farm_is_not(daemons, check):
    hub = daemons.tracker(stock=True)
    server = daemons.server(hub, stock=True)
    ran = check(hub.address, "--yes", "--recover=8", "--grace=2")

    assert ran.returncode == 1
    assert f"{server.address}: job 3 (ignores SIGTERM) was alive" in ran.stdout
    assert "dead listener" in ran.stdout
    assert "not run  12. a kernel that exits with 3, on" in ran.stdout
    assert "Safe to leave overnight? No." in ran.stdout


@pytest.mark.parametrize("answer", ["", "n\n"])
def test_nothing_is_done_without_consent(daemons, check, answer):
    hub = daemons.tracker()
    server = daemons.server(hub)
    ran = check(hub.address, input=answer)

    assert ran.returncode == 2
    assert "will hang and crash" in ran.stdout
    assert "session" not in server.log


def test_wrong_use(daemons, check):
    hub = daemons.tracker()
    daemons.server(hub)
    runs = {
        "Connection refused": check(f"127.0.0.1:{daemons.free_port()}", "--yes"),
        "no device under the key 'phone'; it has 'board'": check(hub.address, "--yes", key="phone"),
        "cannot write in /absent": check(hub.address, "--yes", "--beat-folder=/absent"),
    }
    for cause, ran in runs.items():
        (line,) = ran.stderr.splitlines()
        assert (ran.returncode, cause in line) == (2, True), line


@pytest.mark.tvm
def test_harmless_needs_no_consent_and_hurts_nothing(daemons, check):
    hub = daemons.tracker()
    servers = [daemons.server(hub), daemons.server(hub, runtime="tvm")]
    ran = check(hub.address, "--harmless", input="")

    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert "Safe to leave overnight? Not shown." in ran.stdout
    assert f"2 of {2 + 2 * len(FAULTY)} scenarios ran" in ran.stdout
    assert [one.last_failure for one in summary(hub.address).server_info] == [None] * len(servers)


@pytest.mark.parametrize("state", ["free", "busy"])
@pytest.mark.parametrize(
    "stock", [False, pytest.param(True, marks=pytest.mark.tvm)], ids=["ours", "stock"]
)
@pytest.mark.slow
def test_a_device_that_is_listed_and_never_serves_is_named(daemons, check, tmp_path, stock, state):
    hub = daemons.tracker(stock=stock)
    wedged = daemons.server(hub, stock=stock)

    async def freeze_it_in_a_session():
        with Devices(LinuxHost(), hub.address, "board") as devices, await devices.open():
            wedged.signal_all("suspend")

    trio.run(freeze_it_in_a_session) if state == "busy" else wedged.signal_all("suspend")
    sound = daemons.server(None, f"--tracker={hub.address}")
    until(lambda: len(summary(hub.address).server_info) == 2)
    ran = check(hub.address, "--harmless", "--recover=8")

    assert ran.returncode == 1
    assert f"violated  01. a kernel that is good, on {wedged.address}" in ran.stdout
    assert f"held  01. a kernel that is good, on {sound.address}" in ran.stdout
    assert (
        f": {wedged.address.host}&#58;{wedged.address.port}: "
        in (tmp_path / "reports/summary.md").read_text()
    )


def test_an_old_server_serves_but_lacks_what_metaschedule_needs(daemons, check):
    hub = daemons.tracker()
    daemons.server(hub, old=True)
    ran = check(hub.address, "--harmless")

    assert ran.returncode == 1
    assert "device serves: violated" not in ran.stdout
    assert "for want of tvm.contrib.random.random_fill" in ran.stdout


@pytest.mark.tvm
def test_a_runtime_without_random_fill_for_measure(daemons, check):
    """Stock TVM's server, as it is on a board."""
    hub = daemons.tracker()
    daemons.server(hub, stock=True, env={"TVM_USE_RUNTIME_LIB": "1"})
    ran = check(hub.address, "--harmless")

    assert ran.returncode == 1
    assert "for want of tvm.contrib.random.random_fill_for_measure" in ran.stdout


@pytest.mark.parametrize("stock", [False, True], ids=["ours", "stock"])
@pytest.mark.tvm
def test_a_device_that_cannot_link_fails_unless_libraries_come_linked(daemons, check, stock):
    hub = daemons.tracker()
    daemons.server(hub, runtime="tvm", stock=stock, env={"CXX": "false"})
    ran = check(hub.address, "--harmless")

    assert ran.returncode == 1
    assert "it cannot link a .tar" in ran.stdout
    assert check(hub.address, "--harmless", "--prelinked").returncode == 0


@pytest.mark.slow
def test_a_newcomer_on_the_same_host_stands_in_for_nobody(daemons):
    hub = daemons.tracker()
    lost, other = daemons.server(hub), daemons.server(hub)
    listing = trio.run(list_devices, hub.address, "board")
    preflight = Preflight(hub.address, "board", Limits(recover_s=3), str(daemons.folder), "")
    assert [one.outcome for one in preflight.examine_each(listing, ())] == ["held"] * 2

    lost.kill()
    until(lambda: summary(hub.address).queue("board").total == 1)
    newcomer = daemons.server(hub)
    hurt = {one.device: one.outcome for one in itertools.islice(preflight.hurt_each(), 2)}
    # The wait for the lost one may end with a neighbour's grant on its way, which is void in 8 s.
    preflight.limits = Limits(recover_s=15)
    again = {one.device: one.outcome for one in preflight.examine_each(listing, ())}

    assert hurt[str(lost.address)] == "violated"
    assert again == {
        str(lost.address): "violated",
        **{str(one.address): "held" for one in (other, newcomer)},
    }
