import multiprocessing

import pytest

from harness.kernels.library import FAULTY
from harness.report.verdicts import judge_targets
from harness.results import Run
from tests.harness.runs import FARM_WORDS, run, troubles

pytestmark = pytest.mark.slow

LIVES_ON = ["job is dead"]
BREAKS = ["service returns", "work continues"]


def test_hung_jobs_live_on_and_a_dead_worker_breaks_the_pool(tmp_path):
    ran, results = run(tmp_path, "process-pool", "", "--write-expected=k", "--junitxml=j")
    expected = {kernel.name: LIVES_ON for kernel in FAULTY if kernel.fate == "hangs"}
    expected |= {
        kernel.name: ["client told why", *BREAKS]
        for kernel in FAULTY
        if kernel.fate in ("exits", "crashes")
    }
    expected |= {
        "daemonizes, then hangs": [*LIVES_ON, "nothing leaks"],
        "daemonizes, then returns": [*LIVES_ON, "nothing leaks"],
        "daemonizes, then exits with 3": [*LIVES_ON, "client told why", "nothing leaks"],
        "a_neighbour_of_a_job_that_passes_its_limit": LIVES_ON,
        "a_neighbour_of_a_job_that_segfaults": ["no false kill", "client told why", *BREAKS],
        "frozen-SIGSTOP": LIVES_ON,
        "killed-SIGKILL": BREAKS,
        "a_batch_through_hangs_and_crashes": ["client told why", *BREAKS],
        "closes others' descriptors": BREAKS,
        "writes to others' descriptors": BREAKS,
        "a_hang_among_good_jobs": LIVES_ON,
    }
    if multiprocessing.get_start_method() == "forkserver":  # From Python 3.14.
        expected["writes to others' descriptors"] = [*BREAKS, "nothing leaks"]
        expected["daemonizes, then exits with 3"][2:2] = BREAKS

    assert ran.returncode == 1
    assert troubles(results) == expected
    assert set(results) - set(expected) == {
        "a_good_job",
        "a_restart_during_a_good_job",
        "raises an error",
        "lowers a limit of its process",
        "prints at length",
        "two_jobs_end_just_inside_their_limit",
    }
    assert "not usable anymore" in results["segfaults"].violations[1].summary
    (target,) = judge_targets([Run.read(tmp_path / "reports/results.json")])
    kept = [name for name, one in target.scores.items() if one.standing == "kept"]
    assert kept == ["caller-answered", "good-work-unharmed", "service-recovers"]
    assert "All 28 scenarios ran" in ran.stdout
    written = [(tmp_path / name).read_text() for name in ("k", "j", "reports/summary.md")]
    assert not FARM_WORDS.findall("".join([ran.stdout, *written]))


def test_with_one_worker_a_hang_stops_all_service(tmp_path):
    (tmp_path / "one.toml").write_text(
        'format = 1\ndriver = "process-pool"\n[job]\nworkers = 1\n[limits]\nrecover_s = 3'
    )
    _, results = run(tmp_path, "one.toml", "test_a_job[ and sleeps")
    assert troubles(results) == {"sleeps and counts": [*LIVES_ON, *BREAKS]}
