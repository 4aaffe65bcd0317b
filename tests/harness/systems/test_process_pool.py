import sys

import pytest

from harness.lookup import BUILT_IN
from harness.report.verdicts import judge_targets
from harness.results import Run
from harness.results.expectations import Expectations
from tests.harness.runs import FARM_WORDS, run, troubles

pytestmark = pytest.mark.slow

LIVES_ON = ["job is dead"]
BREAKS = ["service returns", "work continues"]


@pytest.mark.long
def test_hung_jobs_live_on_and_a_dead_worker_breaks_the_pool(tmp_path):
    ran, results = run(
        tmp_path, "process-pool", "", "--write-expected=k", "--junitxml=j", "--jobs=8"
    )
    known = Expectations.read(BUILT_IN["process-pool"].parent.with_name("known.toml"))
    differ = {name for name, one in results.items() if not known.apply(one).is_as_expected}
    # That file is of Python 3.14, whose pool starts its workers from a fork server.
    by_forking = {"daemonizes, then exits with 3", "writes to others' descriptors"}

    assert (ran.returncode, differ) == (1, set() if sys.version_info >= (3, 14) else by_forking)
    assert troubles(results)["sleeps and counts"] == LIVES_ON
    assert troubles(results)["segfaults"] == ["client told why", *BREAKS]
    assert "not usable anymore" in results["segfaults"].violations[1].summary
    (target,) = judge_targets([Run.read(tmp_path / "reports/results.json")])
    assert [name for name, one in target.scores.items() if one.standing == "kept"] == [
        "caller-answered"
    ]
    assert f"All {len(results)} scenarios ran" in ran.stdout
    written = [(tmp_path / name).read_text() for name in ("k", "j", "reports/summary.md")]
    assert not FARM_WORDS.search("".join([ran.stdout, *written]))


def test_with_one_worker_a_hang_stops_all_service(tmp_path):
    (tmp_path / "one.toml").write_text(
        'format = 1\ndriver = "process-pool"\n[job]\nworkers = 1\n[limits]\nrecover_s = 3'
    )
    _, results = run(tmp_path, "one.toml", "test_a_job[ and sleeps")
    assert troubles(results) == {"sleeps and counts": [*LIVES_ON, *BREAKS]}
