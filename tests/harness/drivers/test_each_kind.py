"""One real hang and one real crash through each kind of driver. The slow tests try far more."""

import pytest

from tests.harness.drivers import test_command, test_own_drivers
from tests.harness.runs import run, troubles

HANG, CRASH = "sleeps and counts", "segfaults"
NO_SERVICE = ["service returns", "work continues"]
BRIEF = "[limits]\nsession_s = 1\ngrace_s = 1\nrecover_s = 4"
KINDS = {
    "TVM's protocol": (lambda folder: "rpcstack", {}),
    "a command": (lambda folder: test_command.write(folder, rest=BRIEF), {}),
    "a class": (
        lambda folder: "process-pool",
        {HANG: ["job is dead"], CRASH: ["client told why", *NO_SERVICE]},
    ),
    "a class with a server": (
        lambda folder: test_own_drivers.write(folder, "mine:Remote", BRIEF),
        {
            HANG: ["deadline kept", "job is dead", "client told why", *NO_SERVICE],
            CRASH: ["client told why", *NO_SERVICE],
        },
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_hang_and_a_crash(tmp_path, kind):
    write, expected = KINDS[kind]
    keywords = "test_a_job[ and (sleeps or segfaults)"
    ran, results = run(tmp_path, write(tmp_path), keywords, "--jobs=2")

    assert (set(results), troubles(results)) == ({HANG, CRASH}, expected), ran.stdout
    assert ran.returncode == bool(expected)
