"""The package as a guest in a project that has names, and async plugins, of its own."""

import os
import re

import pytest

from harness.results import Run
from tests.daemons import command
from tests.harness.runs import need, run

OWN_FIXTURES = """
import pytest

@pytest.fixture
def farm():
    return "cows"

@pytest.fixture(params=["cows"])
def simulations(request):
    return request.param
"""
USES_THEM = "def test_it(farm, simulations): assert farm == simulations == 'cows'"
OWN_NAMES = {
    "a module": {
        "harness.py": "MINE = 1",
        "test_a.py": "from harness import MINE\ndef test(): ...",
    },
    "a package": {
        "harness/__init__.py": "",
        "harness/plugin.py": "MINE = 1",
        "test_a.py": "from harness.plugin import MINE\ndef test(): ...",
    },
    "a plain folder": {
        "harness/api.py": "MINE = 1",
        "test_a.py": "from harness.api import MINE\ndef test(): ...",
    },
    "fixtures": {"conftest.py": OWN_FIXTURES, "test_a.py": USES_THEM},
    "a plugin's fixtures": {
        "pytest.ini": "[pytest]\npythonpath = .\naddopts = -p mine",
        "mine.py": OWN_FIXTURES,
        "test_a.py": USES_THEM,
    },
    "parameters and a marker": {
        "pytest.ini": "[pytest]\nmarkers = rpc_target",
        "test_a.py": "import pytest, sys\n@pytest.mark.rpc_target(5)\n"
        f"@pytest.mark.parametrize('farm, simulations', [('cows', 'cows')])\n{USES_THEM}\n"
        "def test_nothing_is_loaded(): assert not {'harness', 'rpcstack'} & set(sys.modules)",
    },
    "parameters from a hook": {
        "conftest.py": "def pytest_generate_tests(metafunc):\n"
        "    metafunc.parametrize('farm, simulations', [('cows', 'cows')])",
        "test_a.py": USES_THEM,
    },
}


def save(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)


def results_in(folder):
    results = Run.read(folder / "reports/results.json").results
    return {(one.scenario.partition("::")[2], one.target): one.outcome for one in results}


@pytest.mark.parametrize("kind", OWN_NAMES)
def test_a_project_that_does_not_use_us_sees_no_difference(tmp_path, kind):
    def said(*flags, **options):
        ran = command("pytest", "-q", "-rA", *flags, cwd=tmp_path, **options)
        assert ran.returncode == 0, ran.stdout + ran.stderr
        return re.sub(r"in [\d.]+s", "", ran.stdout + ran.stderr)

    save(tmp_path, OWN_NAMES[kind])
    as_a_module = os.environ | {"PYTHONPATH": str(tmp_path)}  # As `python -m pytest` has it.
    assert said() == said(env=as_a_module) == said("-p", "no:rpcharness")
    assert not (tmp_path / "reports").exists()


def test_our_farm_beside_theirs_and_one_that_builds_on_ours(tmp_path):
    files = {
        "theirs/conftest.py": OWN_FIXTURES,
        "theirs/test_a.py": USES_THEM,
        "ours/test_b.py": "import pytest\n@pytest.fixture\nasync def farm(farm):\n"
        "    await farm.add_device()\n    return farm\nasync def test_b(farm): ...",
    }
    save(tmp_path, files)
    ran = command("pytest", "--rpc-target=sim", cwd=tmp_path)

    assert "2 passed" in ran.stdout
    assert results_in(tmp_path) == {("test_b", "sim"): "held"}


def test_a_scenario_that_their_module_hides_us_from_is_told_so(tmp_path):
    save(tmp_path, {"harness.py": "", "test_a.py": "async def test(farm): ..."})
    ran = command("pytest", cwd=tmp_path)
    assert (ran.returncode, "own module `harness` hides" in ran.stdout) == (2, True), ran.stdout


SPAWNS = """
import multiprocessing
from harness.api import Driver

class Spawns(Driver):
    def __init__(self, setup):
        self.pool = multiprocessing.get_context("spawn").Pool(1)

    def run(self, job, limit_s):
        return self.pool.apply(job)
"""
A_GOOD_JOB = "test_a_good_job"


@pytest.mark.parametrize(
    ("target", "keywords"),
    [
        ("rpcstack", "control_no_watchdog"),  # Its server loads a policy from our package.
        ("mine.toml", A_GOOD_JOB),
        *(
            pytest.param(name, A_GOOD_JOB, marks=pytest.mark.systems)
            for name in ("grpc", "gunicorn", "celery", "ray")
        ),
    ],
)
def test_the_command_works_beside_their_module_and_their_settings(tmp_path, target, keywords):
    need(target)
    files = {
        "harness.py": "raise SystemExit('theirs')",
        "spawns.py": SPAWNS,
        "mine.toml": 'format = 1\ndriver = "spawns:Spawns"',
    }
    save(tmp_path, files)
    env = os.environ | {"PYTEST_ADDOPTS": "--cov=theirs", "PYTEST_PLUGINS": "theirs"}
    ran, results = run(tmp_path, target, keywords, "--jobs=2", env=env)
    assert [one.outcome for one in results.values()] == ["held"], ran.stdout + ran.stderr


BESIDE = """
import pytest, sniffio
from harness.api import kernels

pytestmark = MARKS
seen = []

@FIXTURE(autouse=True)
async def theirs():
    seen.append(sniffio.current_async_library())
    yield

@pytest.fixture
async def device(farm):
    yield await farm.add_device()
    seen.append("torn down")

@pytest.fixture
async def unsound_device(farm):
    await farm.add_device(on_timeout="harness.controls:FinishWithoutKill")

@pytest.fixture
async def key(device):
    return device.key

async def test_sound(farm, key):
    assert (await farm.attempt(kernels.good, key=key)).outcome == "ok"

@pytest.mark.usefixtures("unsound_device")
async def test_unsound(farm):
    await farm.attempt(kernels.hang)

async def test_theirs():
    assert seen[0] == "LIBRARY"
    assert "torn down" in seen
"""
MODES = {
    "asyncio auto": ("asyncio_mode = auto", "[]", "pytest.fixture"),
    "asyncio strict": ("", "pytest.mark.asyncio", "__import__('pytest_asyncio').fixture"),
    "anyio auto": ("anyio_mode = auto", "[]", "pytest.fixture"),
    "anyio strict": ("", "pytest.mark.anyio", "pytest.fixture"),
    "trio auto": ("trio_mode = true", "[]", "pytest.fixture"),
    "trio strict": ("", "pytest.mark.trio", "pytest.fixture"),
}


@pytest.mark.systems
@pytest.mark.parametrize("mode", MODES)
def test_scenarios_beside_the_tests_of_another_async_plugin(tmp_path, mode):
    setting, marks, fixture = MODES[mode]
    library = "trio" if mode.startswith("trio") else "asyncio"
    source = BESIDE.replace("MARKS", marks).replace("FIXTURE", fixture).replace("LIBRARY", library)
    ini = "[pytest]\nfilterwarnings = error\nasyncio_default_fixture_loop_scope = function\n"
    save(tmp_path, {"pytest.ini": ini + setting, "test_a.py": source})
    ran = command("pytest", "--rpc-target=sim", cwd=tmp_path)

    is_anyio = mode.startswith("anyio")  # It runs its own test on both of its backends.
    backend = "[asyncio]" * is_anyio
    assert f"1 failed, {'3 passed, 2 deselected' if is_anyio else '2 passed'} in" in ran.stdout
    assert results_in(tmp_path) == {
        (f"test_sound{backend}", "sim"): "held",
        (f"test_unsound{backend}", "sim"): "violated",
    }
