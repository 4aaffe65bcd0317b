"""The command driver, on coreutils' timeout and on commands that get it wrong."""

import os
import subprocess

import psutil
import pytest

from harness.api import faults
from harness.drivers.capture import Capture
from harness.errors import WrongUse
from harness.explore.menu import make_menu
from harness.lookup import find_target
from harness.results import Run
from tests.daemons import command, need_namespaces, until
from tests.harness.runs import only_line, run, troubles

KILL = '"timeout", "-s", "KILL", "{limit}", "{job}"'


def write(folder, words=KILL, rest=""):
    text = f'format = 1\ndriver = "command"\n\n[job]\ncommand = [{words}]\n{rest}'
    (folder / "t.toml").write_text(text)
    return "t.toml"


@pytest.mark.slow
def test_timeout_ends_every_job_but_a_daemon_and_an_orphan(tmp_path):
    target = write(tmp_path, rest="timeout_statuses = [124, 137]")
    _, results = run(
        tmp_path,
        target,
        "test_a_job[ and (daemon or child or killed or exits or spins)",
        "--jobs=5",
    )
    heard = {
        name: (one.answer.told, one.answer.status) for name, one in results.items() if one.answer
    }

    survives = ["job is dead", "nothing leaks"]
    assert troubles(results) == {
        "daemonizes, then hangs": survives,
        "daemonizes, then returns": survives,
        "daemonizes, then exits with 3": survives,
        "starts a child, then exits with 1": survives,
    }
    assert len(results) == 10
    # Its status is a timeout's too, but the limit had not passed.
    assert heard["is killed"] == ("crash", 9)
    # The daemon holds the output open, and the caller must not wait for that.
    assert heard["daemonizes, then returns"] == ("ok", None)
    assert (heard["exits with 0"], heard["spins"]) == (("exit", 0), ("timeout", None))


@pytest.mark.slow
def test_a_job_that_is_the_first_process_of_a_container(tmp_path):
    """Linux drops the signals that such a process sends itself."""
    box = "unshare", "--map-current-user", "--pid", "--fork", "--kill-child"
    need_namespaces(*box, "true")
    target = write(
        tmp_path, ", ".join(map(repr, ["timeout", "-s", "KILL", "{limit}", *box, "{job}"]))
    )
    _, results = run(tmp_path, target, "test_a_job[ and (daemon or killed or stops)", "--jobs=3")

    assert (len(results), troubles(results)) == (5, {})
    assert results["is killed"].answer.status == 9


@pytest.mark.slow
def test_a_command_that_never_exits_does_not_block_the_next(tmp_path):
    target = write(tmp_path, '"timeout", "{limit}", "{job}"')
    _, results = run(tmp_path, target, "test_a_job[ and (ignores or sleeps)", "--jobs=2")

    assert len(results) == 2
    assert troubles(results) == {
        "ignores SIGTERM": ["deadline kept", "job is dead", "client told why", "nothing leaks"]
    }


@pytest.mark.slow
def test_a_limit_that_the_caller_keeps_vanishes_with_it(tmp_path):
    """The server runs what it is sent, and only the client's command ever ends a job."""
    (tmp_path / "server.sh").write_text(
        'mkfifo "$1/jobs"; while read job <"$1/jobs"; do "$job" >"$job.out" & echo $! >"$job.pid"; '
        'wait; echo >"$job.done"; done'
    )
    (tmp_path / "client.sh").write_text(
        'jobs=$(echo "$(dirname "$1")"/home-*/jobs); [ -p "$jobs" ] || exit 9; echo "$1" >"$jobs"; '
        'timeout --foreground "$2" sh -c \'until [ -e "$0" ]; do sleep 0.05; done\' "$1.done" || '
        '{ kill "$(cat "$1.pid")"; exit 124; }; cat "$1.out"'
    )
    server = '[server]\ncommand = ["sh", "server.sh", "{home}"]\n[limits]\nrecover_s = 2'
    target = write(tmp_path, '"sh", "client.sh", "{job}", "{limit}"', server)
    _, results = run(tmp_path, target, "its_job_hangs or (test_a_job[ and sleeps)", "--jobs=2")

    assert results["sleeps and counts"].outcome == "held"
    assert "job is dead" in troubles(results)["a_caller_vanishes_while_its_job_hangs"]


@pytest.mark.slow
def test_a_limit_that_is_cut_short_is_a_false_kill(tmp_path):
    target = write(tmp_path, '"timeout", "1.5", "{job}"')
    _, results = run(tmp_path, target, "just_inside")
    assert "no false kill" in troubles(results)["two_jobs_end_just_inside_their_limit"]


@pytest.mark.slow
def test_a_wrapper_may_print_what_it_likes_in_any_folder(tmp_path):
    """A socket's name has a short limit, and paths go into a shell script."""
    (temporary := tmp_path / ("it's $long; é " * 10)).mkdir()
    (tmp_path / "wrap").write_text(
        "#!/bin/bash\nset -o pipefail\nprintf 'error: \\377 no newline'\n"
        "timeout -s KILL \"$@\" | sed 's/ *$/\\r/'\nstatus=$?\n"
        "echo done >/dev/stdout\nexit $status\n"
    )
    (tmp_path / "wrap").chmod(0o755)
    ran, results = run(
        tmp_path,
        write(tmp_path, '"./wrap", "{limit}", "{job}"'),
        "test_a_job[ and (sleeps or raises or segfaults)",
        env=os.environ | {"TMPDIR": str(temporary)},
    )

    assert (ran.returncode, len(results)) == (0, 3), ran.stdout + ran.stderr
    assert not list(temporary.iterdir())


def test_a_reply_is_found_though_something_goes_on_printing():
    """The survivor must not be ended by our ceasing to read, either."""
    capture = Capture()
    with subprocess.Popen(["yes"], stdout=capture.sink) as survivor:
        try:
            subprocess.run(["echo", "the reply"], stdout=capture.sink)
            assert "the reply\n" in capture.finish()
            written = psutil.Process(survivor.pid).io_counters().write_chars
            until(lambda: psutil.Process(survivor.pid).io_counters().write_chars > written + 1e6)
            assert survivor.poll() is None
        finally:
            survivor.kill()


def test_a_soak_draws_only_the_faults_that_it_can_take(tmp_path):
    target = find_target(str(tmp_path / write(tmp_path)))
    assert {type(fault) for fault in make_menu(target).built_in} == {
        faults.Reboot,
        faults.Freeze,
        faults.KillJob,
    }
    flags = ["--target=t.toml", "--hours=0.001", "--devices=2"]
    command("rpcharness", "soak", *flags, cwd=tmp_path)
    (result,) = Run.read(tmp_path / "reports/results.json").results
    assert (result.measures.trials > 0, result.measures.lost, result.violations) == (True, 0, [])
    assert {one.check for one in result.doubts} <= {"faults fired"}


MISTAKES = {
    "job.command has no {job}": ('"true"', ""),
    "unknown placeholder {limt}": ('"timeout", "{limt}", "{job}"', ""),
    "runs 'timeuot', which is missing": ('"timeuot", "{job}"', ""),
    "each argument as a string of its own": ('"timeout {limit} {job}"', ""),
    "length >= 1 - at `command`": ("", ""),
    "unknown key 'timeout_status'": (KILL, "timeout_status = [1]"),
    "at `timeout_statuses[0]`": (KILL, "timeout_statuses = [-9]"),
    "only the tvm driver takes tracker": (KILL, '[tracker]\ncommand = ["true"]'),
    "only the tvm driver takes server.remote": (
        KILL,
        '[server]\ncommand = ["true"]\nremote = true',
    ),
    "server.command has the unknown placeholder {key}": (KILL, '[server]\ncommand = ["{key}"]'),
}


@pytest.mark.parametrize("cause", MISTAKES)
def test_a_mistake_in_the_file_names_its_cause(tmp_path, cause):
    with pytest.raises(WrongUse) as raised:
        find_target(str(tmp_path / write(tmp_path, *MISTAKES[cause])))
    assert cause in str(raised.value)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ('"timeout", "--wrong", "{job}"', "status 125 and no reply, saying: Try 'timeout --help'"),
        ('"sh", "-c", "{job} >/dev/null"', "status 0 and no reply"),
    ],
)
def test_a_command_that_gives_no_reply_gets_one_message(tmp_path, words, cause):
    ran, results = run(tmp_path, write(tmp_path, words), env=os.environ | {"LC_ALL": "C"})
    assert (cause in only_line(ran), results) == (True, {}), ran.stderr
