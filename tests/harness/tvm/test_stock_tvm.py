"""A few scenarios on the targets that need TVM. `make matrix` runs them all."""

import pytest

from harness.results import Run
from tests.daemons import command
from tests.harness.runs import short_name

pytestmark = pytest.mark.tvm

KERNELS = "test_a_job[ and (sleeps or ignores or segfaults)"


def run(folder, *flags):
    ran = command("rpcharness", "run", "--jobs=3", *flags, cwd=folder)
    return ran, Run.read(folder / "reports/results.json").results


def test_stock_tvm_passes_a_plain_hang_and_fails_the_rest_as_expected(tmp_path, pytestconfig):
    expected = pytestconfig.rootpath / "harness/tvm/known.toml"
    ran, results = run(tmp_path, "--target=tvm", "--expected", expected, "-k", KERNELS)
    found = {
        short_name(one.scenario): " ".join(finding.summary for finding in one.violations)
        for one in results
    }

    assert ran.returncode == 0, ran.stdout
    assert found["sleeps and counts"] == ""
    assert "dead listener" in found["segfaults"]
    assert "beside a later session" in found["ignores SIGTERM"]


def test_our_stack_passes_them_round_tvms_loop(tmp_path):
    ran, results = run(
        tmp_path, "--target=rpcstack-tvm", "-k", f"({KERNELS}) or large_reply or GIL"
    )
    assert ran.returncode == 0, ran.stdout
    assert [one.outcome for one in results] == ["held"] * 9
