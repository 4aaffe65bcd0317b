"""Target files whose server is on a test board."""

import json
import sys

import pytest

from tests.boards.board import WAYS, Board
from tests.daemons import until
from tests.gateways import STOCK_SERVER
from tests.harness.runs import only_line, run, troubles

pytestmark = pytest.mark.boards

SCENARIOS = "(test_a_job[ and (ignores or raises)) or reboot_in_mid_trial"


def write_target(folder, board, server, **more):
    table = {"command": server, **board.where, **more}
    if board.way == "ssh":  # Its /tmp is this machine's.
        table["beat_folder"] = board.temp_dir
    lines = [f"{key} = {json.dumps(value)}" for key, value in table.items()]
    head = 'format = 1\n[environment]\nTVM_USE_RUNTIME_LIB = "1"\n[limits]\nrecover_s = 40\n'
    (folder / "t.toml").write_text(head + "\n".join(["[server]", *lines]))


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("gateway", [False, True], ids=["alone", "behind a gateway"])
def test_stock_tvm_on_a_board(tmp_path, way, gateway):
    with Board(tmp_path, way) as board:
        write_target(tmp_path, board, STOCK_SERVER, reboot=board.reboot, gateway=gateway)
        ran, results = run(tmp_path, "t.toml", SCENARIOS)
        until(lambda: not board.marked())

        assert len(results) == 3, ran.stdout + ran.stderr
        assert troubles(results) == ({} if gateway else {"ignores SIGTERM": ["job is dead"]})
        assert board.boots == 2
        assert not [name for name in board.files() if name.startswith("rpcstack")]


def test_a_board_that_cannot_run_the_server_is_wrong_use(tmp_path):
    with Board(tmp_path, "ssh") as board:
        write_target(tmp_path, board, ["tvm_none", "{tracker}"])
        assert "'tvm_none' was not found" in only_line(run(tmp_path, "t.toml", SCENARIOS)[0])
        write_target(tmp_path, board, [sys.executable, "{tracker}"], ssh="pi@keyless")
        assert "accepts no key" in only_line(run(tmp_path, "t.toml", SCENARIOS)[0])
