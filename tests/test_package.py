import subprocess
import sys
import zipfile

from harness.results import Run
from tests.daemons import command


def test_the_wheel_works_outside_the_checkout(pytestconfig, tmp_path):
    built = command("hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=pytestconfig.rootpath)
    assert built.returncode == 0, built.stderr
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        archive.extractall(tmp_path)  # `python -m` looks here before the checkout.

    assert {name.split("/")[0] for name in names if ".dist-info" not in name} == {
        "harness",
        "rpcstack",
    }
    assert {"harness/py.typed", "rpcstack/py.typed"} <= set(names)
    ran = command("rpcharness", "run", "-k", "segfaults and finish", "--jobs=1", cwd=tmp_path)
    results = Run.read(tmp_path / "reports/results.json").results
    assert ran.returncode == 0, ran.stdout
    assert [(one.outcome, "test_kernel_faults.py::" in one.command) for one in results] == [
        ("held", True)
    ] * 2


def test_the_stack_imports_none_of_the_harnesss_libraries():
    program = "import sys, rpcstack.cli, rpcstack.tuner; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {
        "harness",
        "pytest",
        "hypothesis",
        "faker",
        "jinja2",
        "rich",
        "tvm",
    } & set(loaded)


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
