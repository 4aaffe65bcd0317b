"""Which system a user's own scenario is run on."""

import shlex

import pytest

from harness.results import Run
from tests.daemons import command
from tests.harness.plugin.test_guest import results_in, save

TARGET = 'format = 1\ndriver = "command"\n[job]\ncommand = ["timeout", "{limit}", "{job}"]'
MARKED = """
import pytest

async def test_plain(farm): ...

@pytest.mark.rpc_target("mine.toml")
class TestClass:
    async def test_inherits(self, farm): ...

    @pytest.mark.rpc_target("sim", "../tests/mine.toml")
    @pytest.mark.rpc_target("sim-gateway")
    async def test_own(self, farm): ...
"""


@pytest.mark.parametrize(
    ("ini", "flags", "plain"),
    [
        ("", [], ["rpcstack", "sim"]),
        ("rpc_targets = tests/mine.toml sim-gateway", [], ["mine", "sim-gateway"]),
        ("rpc_targets = absent.toml", ["--rpc-target=sim"], ["sim"]),
    ],
    ids=["default", "ini", "flag"],
)
def test_the_marker_wins_then_the_flag_then_the_ini_file(tmp_path, ini, flags, plain):
    files = {"pytest.ini": f"[pytest]\n{ini}", "tests/mine.toml": TARGET, "tests/test_a.py": MARKED}
    save(tmp_path, files | {"elsewhere/mine.toml": "not this one"})
    arguments = "--collect-only", "-q", "--strict-markers", "../tests", *flags
    ran = command("pytest", *arguments, cwd=tmp_path / "elsewhere")

    assert sorted(line.rpartition("::")[2] for line in ran.stdout.split() if "::" in line) == [
        "test_inherits[mine]",
        *("test_own[mine]", "test_own[sim-gateway]", "test_own[sim]"),
        *(f"test_plain[{name}]" for name in plain),
    ]


def test_a_marked_test_touches_that_system_and_can_be_run_again_from_anywhere(tmp_path):
    test = (
        "import pytest\nfrom harness.api import kernels\n@pytest.mark.rpc_target('mine.toml')\n"
        "async def test_it(farm):\n    await farm.add_device()\n"
        "    await farm.attempt(kernels.good)"
    )
    touching = TARGET.replace('"timeout"', '"sh", "-c", "touch touched; $1"')
    save(tmp_path, {"tests/mine.toml": touching, "tests/test_a.py": test, "elsewhere/empty": ""})
    ran = command("pytest", cwd=tmp_path)
    assert results_in(tmp_path) == {("test_it", "mine"): "held"}, ran.stdout
    assert (tmp_path / "tests/touched").exists()

    (result,) = Run.read(tmp_path / "reports/results.json").results
    words = shlex.split(result.command)
    flags = [word for word in words if word.startswith("--rpc") or "::" in word]
    assert "mine: 1 held" in command("pytest", *flags, cwd=tmp_path / "elsewhere").stdout


MISTAKES = {
    "absent.toml: No such file": "rpc_target('absent.toml')",
    'as rpc_target("mine.toml", ...)': "rpc_target",
    "write the marker of test_it": "rpc_target(['sim'])",
    "did you mean rpc_target?": "rpc_targets('sim')",
    "put rpc_target on the test": "parametrize('n', [pytest.param(1, marks=ON_THE_GATEWAY)])",
    "cannot run a good job": "rpc_target('broken.toml')",
    "two targets are named sim": "rpc_target('sim', 'sim.toml')",
}


@pytest.mark.parametrize("cause", MISTAKES)
def test_a_marker_that_cannot_be_obeyed_is_never_green(tmp_path, cause):
    test = (
        "import pytest\nON_THE_GATEWAY = pytest.mark.rpc_target('sim-gateway')\n"
        f"@pytest.fixture\ndef n(): ...\n@pytest.mark.{MISTAKES[cause]}\n"
        "async def test_it(farm, n):\n    await farm.add_device()"
    )
    broken = TARGET.replace('"timeout"', '"false"')
    save(tmp_path, {"test_a.py": test, "broken.toml": broken, "sim.toml": TARGET})
    ran = command("pytest", "--rpc-target=sim", cwd=tmp_path)

    assert cause in ran.stdout
    assert "1 error in" in ran.stdout.splitlines()[-1].replace("1 warning, ", "")
    assert "scenario_runner.py" not in ran.stdout


def test_the_ini_file_starts_nothing_for_tests_that_are_no_scenarios(tmp_path):
    save(tmp_path, {"pytest.ini": "[pytest]\nrpc_targets = a.toml", "test_a.py": "def test(): ..."})
    assert command("pytest", cwd=tmp_path).returncode == 0
