import os
import re
import subprocess
import sys
import sysconfig
import zipfile

from harness.results import Run
from tests.daemons import call, command


def test_the_wheel_works_outside_the_checkout(pytestconfig, tmp_path):
    built = command("hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=pytestconfig.rootpath)
    assert built.returncode == 0, built.stderr
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        archive.extractall(tmp_path / "site")

    assert {name.split("/")[0] for name in names if ".dist-info" not in name} == {
        "harness",
        "rpcstack",
        "pytest_rpcharness.py",
    }
    assert {"harness/py.typed", "rpcstack/py.typed"} <= set(names)
    # Without `site`, an editable install's checkout is not on the path to make up for a lost file.
    path = os.pathsep.join([str(tmp_path / "site"), sysconfig.get_path("purelib")])
    arguments = [
        sys.executable,
        "-S",
        "-m",
        "harness",
        "run",
        "-k",
        "segfaults and finish",
        "--jobs=1",
    ]
    env = os.environ | {"PYTHONPATH": path}
    ran = subprocess.run(arguments, cwd=tmp_path, env=env, capture_output=True, text=True)
    results = Run.read(tmp_path / "reports/results.json").results
    assert ran.returncode == 0, ran.stdout
    assert [(one.outcome, "test_kernel_faults.py::" in one.command) for one in results] == [
        ("held", True)
    ] * 2


def test_the_stack_loads_none_of_the_harnesss_libraries(daemons):
    """Seen in daemons that have served a trial, since most of their imports come late."""
    env = {"PYTHONPROFILEIMPORTTIME": "1"}
    tracker = daemons.tracker("--record=record", f"--metrics-port={daemons.free_port()}", env=env)
    server = daemons.server(tracker, env=env)
    assert call(tracker.address, "def f(): return 1") == 1
    program = "import rpcstack.cli.gateway, rpcstack.cli.query, rpcstack.tuner"
    rest = subprocess.run([sys.executable, "-Ximporttime", "-c", program], capture_output=True)
    loaded = re.findall(
        r"import time:.*\| +([\w.]+)", tracker.log + server.log + rest.stderr.decode()
    )

    assert {f"rpcstack.{part}.service" for part in ("tracker", "gateway")} <= set(loaded)
    assert "rpcstack.server.launcher" in loaded
    foreign = {"harness", "pytest", "hypothesis", "faker", "jinja2", "rich", "tvm"}
    assert not foreign & {name.partition(".")[0] for name in loaded}


def test_what_judges_and_reports_loads_nothing_of_the_stack():
    program = (
        "import sys, harness.checks, harness.kernels.library, harness.report; print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "harness.results" in loaded
    assert "rpcstack" not in loaded


def test_both_commands_tell_their_version():
    for name in "rpcstack", "rpcharness":
        assert command(name, "--version").stdout.startswith(f"{name} 0.")
