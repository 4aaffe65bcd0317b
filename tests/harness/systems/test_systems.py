"""The real gRPC, gunicorn, Celery and Ray. The matrix runs the whole catalogue on each."""

import os
import socket
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from harness.checks import STANDARD
from harness.errors import WrongUse
from harness.lookup import BUILT_IN, find_target
from tests.daemons import is_alive, need_namespaces, until
from tests.harness.runs import NOT_ROOT, need, only_line, run, troubles

HANG, CRASH, RESTART = "sleeps and counts", "segfaults", "a_restart_during_a_good_job"
A_HANG = "test_a_job[ and sleeps"

pytestmark = pytest.mark.systems


def write(folder, driver, rest=""):
    need(driver)
    (path := folder / "mine.toml").write_text(f'format = 1\ndriver = "{driver}"\n{rest}')
    return str(path)


@pytest.mark.parametrize(
    ("target", "job", "told", "manual", "serves_after_a_crash"),
    [
        ("grpc", "lives on", "timeout DEADLINE_EXCEEDED", "https://grpc.io/", False),
        ("gunicorn", "dies", "no reason HTTP 500", None, True),
        ("gunicorn-threads", "lives on", "nothing", "https://gunicorn.org/", True),
        ("celery", "dies", "timeout TimeLimitExceeded", None, True),
        ("celery-threads", "lives on", "nothing", "https://docs.celeryq.dev/", False),
        pytest.param("ray", "dies", "timeout GetTimeoutError", None, True, marks=pytest.mark.long),
    ],
    ids=["grpc", "gunicorn", "gunicorn-threads", "celery", "celery-threads", "ray"],
)
def test_a_hang_and_a_crash(tmp_path, target, job, told, manual, serves_after_a_crash):
    need(target)
    expected = BUILT_IN[target].parent.with_name("known.toml")
    keywords = "test_a_job[ and (sleeps or segfaults)"
    ran, results = run(tmp_path, target, keywords, "--expected", expected, "--jobs=2")
    hang, crash = results[HANG], results[CRASH]

    assert ran.returncode == 0, ran.stdout
    assert (hang.answer.job, hang.answer.serves_on) == (job, True)
    assert f"{hang.answer.told} {hang.answer.code}".strip() == told
    assert any("work-stops" in one.guarantees for one in hang.violations) == (job == "lives on")
    assert (hang.answer.late_s is None) == (job == "lives on")
    assert crash.answer.serves_on == serves_after_a_crash
    assert bool(crash.answer.by_chance) == (target == "celery")
    links = {one.link for one in hang.violations if one.documented}
    assert [link.startswith(manual) for link in links] == [True] * bool(manual)
    assert not {one.advice for one in (*hang.violations, *crash.violations)} & {
        check.advice for check in STANDARD
    }
    assert "overnight" not in ran.stdout + (tmp_path / "reports/summary.md").read_text()


@pytest.mark.parametrize(
    ("driver", "before", "advice", "keywords", "after"),
    [
        ("celery", 'pool = "threads"', 'pool = "prefork"', A_HANG, 'pool = "prefork"'),
        ("celery", "acks_late = true", "set wait_s", RESTART, "wait_s = 1"),
        ("gunicorn", "", "give_up_s = 2", "server_is_frozen", "give_up_s = 2"),
        ("subprocess", "", "pid_namespace = true", "child then hangs", "pid_namespace = true"),
    ],
    ids=["pool", "wait", "give up", "namespace"],
)
def test_following_the_advice_turns_a_violation_into_held(
    tmp_path, driver, before, advice, keywords, after
):
    (first,) = run(tmp_path, write(tmp_path, driver, f"[job]\n{before}"), keywords)[1].values()
    (second,) = run(tmp_path, write(tmp_path, driver, f"[job]\n{after}"), keywords)[1].values()

    assert (first.outcome, second.outcome) == ("violated", "held")
    assert all(advice in finding.advice for finding in first.violations)


def test_a_soft_limit_and_retries(tmp_path):
    target = write(tmp_path, "celery", "[job]\nhard_limit_after_s = 2\nretries = 2")
    _, results = run(tmp_path, target, "test_a_job[ and (sleeps or raises)", "--jobs=2")

    assert not troubles(results)
    assert results[HANG].answer.code == "SoftTimeLimitExceeded"
    assert results["raises an error"].answer.count == 3


def test_a_command_line_of_ones_own(tmp_path):
    words = "{python} -m gunicorn -b {host}:{port} -t {limit} harness.drivers.systems.gunicorn:app"
    rest = f'traits = ["no-error-on-expiry"]\n[server]\ncommand = {words.split()}'
    _, results = run(tmp_path, write(tmp_path, "gunicorn", rest), f"({A_HANG}) or passes_its_limit")

    assert {name: one.outcome for name, one in results.items()} == {HANG: "held"}  # One worker.


@pytest.mark.parametrize(
    ("driver", "rest", "cause"),
    [
        ("gunicorn", '[server]\ncommand = ["true", "--timeout=30"]', "has no {limit}"),
        ("gunicorn", '[job]\narguments = ["-b", ":80"]', "the target chooses the address"),
        ("grpc", 'host = "0.0.0.0"', "host must be a loopback address"),
        ("celery", '[environment]\nCELERY_BROKER_URL = "x"', "which the driver must set itself"),
        ("celery", "[job]\nack_late = true", "unknown key 'ack_late'; celery takes pool,"),
        ("celery", "[job.config]\ntask_time_limit = 30", "the time limit is limits.session_s"),
        ("celery", '[job]\narguments = ["--soft-time-limit=9"]', "limit is limits.session_s"),
        ("command", '[job]\ncommand = "timeout {limit} {job}"', "write it as a list of words"),
        ("ray", "[job]\ncpus = 0", "Expected `int` >= 1 - at `cpus`"),
    ],
)
def test_a_mistake_in_the_file_names_its_cause(tmp_path, driver, rest, cause):
    with pytest.raises(WrongUse) as raised:
        find_target(write(tmp_path, driver, rest))
    assert cause in str(raised.value)


def test_a_config_file_chooses_the_workers(tmp_path):
    (tmp_path / "my.conf.py").write_text('worker_class = "gthread"')
    target = write(tmp_path, "gunicorn", '[job]\narguments = ["--config=my.conf.py"]')
    assert run(tmp_path, target, A_HANG)[1][HANG].answer.job == "lives on"


def test_a_misspelt_worker_class_is_named(tmp_path):
    ran, _ = run(tmp_path, write(tmp_path, "gunicorn", '[job]\nworker_class = "gthred"'))
    assert "gthred" in only_line(ran)


def test_a_server_that_listens_widely_is_stopped(tmp_path):
    wrapper = (
        "unshare",
        "--map-root-user",
        "--net",
        "sh",
        "-c",
        'ip link set lo up && exec "$@"',
        "-",
    )
    need_namespaces(*wrapper, "true")
    words = "{python} -m gunicorn -b :{port_end} -t {limit} harness.drivers.systems.gunicorn:app"
    target = write(tmp_path, "gunicorn", f"[server]\ncommand = {words.split()}")
    arguments = [*wrapper, sys.executable, "-m", "harness", "run", "--target", target]
    ran = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True)
    assert "the server listens on 0.0.0.0" in only_line(ran)


def test_a_limit_too_long_for_celerys_race_leaves_nothing_to_chance(tmp_path):
    target = write(tmp_path, "celery", "[limits]\nsession_s = 8")
    crash = run(tmp_path, target, "test_a_job[ and segfaults")[1][CRASH]

    assert crash.outcome == "held"
    assert (crash.answer.told, crash.answer.status, crash.answer.by_chance) == ("crash", 11, ())


def test_a_file_overrides_only_the_limits_that_it_states(tmp_path):
    limits = find_target(write(tmp_path, "gunicorn", "[limits]\ngrace_s = 2")).description.limits
    assert (limits.session_s, limits.grace_s) == (3, 2)


@pytest.mark.parametrize(
    ("target", "module", "extra"),
    [
        ("grpc", "grpc", "grpc"),
        ("gunicorn-threads", "gunicorn", "gunicorn"),
        ("celery", "redis", "celery"),
        ("ray", "ray", "ray"),
    ],
)
def test_a_missing_extra_gets_one_line(tmp_path, target, module, extra):
    (tmp_path / "sitecustomize.py").write_text(f"import sys; sys.modules[{module!r}] = None")
    ran, _ = run(tmp_path, target, env=os.environ | {"PYTHONPATH": str(tmp_path)})
    advice = f"install this package's {extra} extra: pip install '.[{extra}]'"
    assert only_line(ran).endswith(f"the module {module}; {advice}")


def test_a_missing_redis_gets_one_line(tmp_path):
    ran, _ = run(tmp_path, "celery", env=os.environ | {"PATH": str(tmp_path)})
    assert "it needs redis-server on PATH; install" in only_line(ran)


def test_ray_does_not_start_without_a_network_of_its_own(tmp_path):
    # The limit is that of a user namespace made here, and not the machine's.
    forbid = 'echo 0 >/proc/sys/user/max_net_namespaces && exec "$@"'
    need_namespaces(*(wrapper := ("unshare", "--map-root-user", "sh", "-c", forbid, "-")), "true")
    arguments = [*wrapper, sys.executable, "-m", "harness", "run", "--target=ray"]
    ran = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True)
    assert "no network namespace could be made" in only_line(ran)
    assert "kernel.apparmor_restrict_unprivileged_userns=0" in only_line(ran)


WAITS_TO_BE_KILLED = """
import pathlib, trio
from harness.api import kernels

async def test_it(farm):
    device = await farm.add_device()
    await farm.attempt(kernels.daemon_then_returns)
    pathlib.Path("ready").touch()
    await trio.sleep(600)
"""


@pytest.mark.parametrize("target", ["grpc", "gunicorn", "celery", "ray"])
def test_it_keeps_to_itself_and_leaves_nothing_when_pytest_is_killed(tmp_path, target):
    need(target)
    (home := tmp_path / "home").mkdir()
    (temporary := tmp_path / ("a long name " * 9)).mkdir()
    (tmp_path / "test_mine.py").write_text(WAITS_TO_BE_KILLED)
    (tmp_path / "gunicorn.conf.py").write_text("raise SystemExit('not this one')")
    with socket.create_server(("127.0.0.1", 0)) as decoy:
        elsewhere = f"127.0.0.1:{decoy.getsockname()[1]}"
        env = os.environ | {
            "HOME": str(home),
            "XDG_RUNTIME_DIR": str(home),
            "TMPDIR": str(temporary),
            "CELERY_BROKER_READ_URL": f"redis://{elsewhere}",
            "grpc_proxy": f"http://{elsewhere}",
            "no_grpc_proxy": "",
            "USER_DATABASE": "secret",
            "GUNICORN_CMD_ARGS": f"--pid={home}/pid",
        }
        arguments = [sys.executable, "-m", "pytest", f"--rpc-target={target}"]
        with subprocess.Popen(
            [*(NOT_ROOT if target == "ray" else ()), *arguments], cwd=tmp_path, env=env
        ) as pytest_run:
            try:
                until(lambda: pytest_run.poll() is not None or (tmp_path / "ready").exists(), 240)
                started = psutil.Process(pytest_run.pid).children(recursive=True)
                addresses, networks = look_at(filter(is_alive, started))
            finally:
                pytest_run.kill()
        decoy.setblocking(False)
        with pytest.raises(BlockingIOError):
            decoy.accept()

    assert addresses == (set() if target == "ray" else {"127.0.0.1"})
    assert len(networks) == (target == "ray")
    until(lambda: not list(temporary.iterdir()) and not any(map(is_alive, started)), within_s=20)
    assert not list(home.iterdir())


def look_at(processes):
    """Where they listen in our network, and the other networks that they are in."""
    addresses, networks = set(), set()
    for process in processes:
        with suppress(psutil.NoSuchProcess, FileNotFoundError):
            networks.add(os.readlink(f"/proc/{process.pid}/ns/net"))
            if "gunicorn:app" in " ".join(process.cmdline()):
                assert "USER_DATABASE" not in process.environ()
            listening = (one for one in process.net_connections() if one.status == "LISTEN")
            addresses |= {one.laddr.ip.removeprefix("::ffff:") for one in listening}
    return addresses, networks - {os.readlink("/proc/self/ns/net")}
