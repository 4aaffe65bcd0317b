"""A target's catalogue is what applies to it, in its own words."""

import json
import os
import re

import pytest

from harness.lookup import find_target
from harness.runner.catalogue import catalogue_folder, catalogue_of, isolating_arguments
from tests.daemons import command
from tests.harness.runs import FARM_WORDS

LOOK = """
import json, pathlib
from harness.plugin.scenario_runner import _SCENARIO

def pytest_collection_finish(session):
    found = [item.stash[_SCENARIO].unjudged for item in session.items]
    lines = [[one.target, one.scenario, one.title, bool(one.catalogue)] for one in found]
    pathlib.Path("found.json").write_text(json.dumps(lines))
"""
TARGETS = "rpcstack", "sim-gateway", "process-pool"


@pytest.fixture(scope="module")
def collected(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("catalogue")).joinpath("look.py").write_text(LOOK)
    flags = [f"--rpc-target={name}" for name in TARGETS]
    arguments = catalogue_folder(), *isolating_arguments(), "-plook", "--collect-only", *flags
    ran = command("pytest", *arguments, cwd=folder, env=os.environ | {"PYTHONPATH": str(folder)})
    assert (ran.returncode, "deselected" in ran.stdout) == (0, False), ran.stdout + ran.stderr
    found = json.loads((folder / "found.json").read_text())
    return {name: [rest for target, *rest in found if target == name] for name in TARGETS}


@pytest.mark.parametrize("target", TARGETS)
def test_its_size_is_what_pytest_collects_and_each_title_is_a_sentence(collected, target):
    names, titles, are_listed = zip(*collected[target], strict=True)

    assert len(names) == catalogue_of(find_target(target).description).size
    assert all(are_listed), "a shipped scenario declares no guarantee"
    assert len(set(titles)) == len(titles)
    assert [one for one in titles if not re.fullmatch(r"[A-Z0-9][^\[{_]*( \S+){2,}", one)] == []


def test_another_system_gets_none_of_the_farms_words(collected):
    assert not FARM_WORDS.search(str(collected["process-pool"]))


def test_released_commands_still_name_their_scenarios(tmp_path):
    def listed(*arguments):
        ran = command("rpcharness", "run", "--target=sim", "--list", *arguments, cwd=tmp_path)
        return [line.partition("::")[2] for line in ran.stdout.splitlines() if "::" in line]

    old = "test_kernel_faults.py::test_kernel[spins-kill-worker]", "test_a_good_kernel[sim]"
    assert listed(*old) == ["test_a_good_job[sim]", "test_a_job[sim-spins]"]
    assert listed("-k", "test_kernel and sleeps") == [
        "test_a_job[sim-sleeps and counts]",
        "test_kernel[sim-sleeps and counts-exit]",
        "test_kernel[sim-sleeps and counts-finish]",
    ]
    assert "test_a_job[sim-spins]" in listed("-k", "spins and not kill")
