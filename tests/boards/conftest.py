"""Each test here runs again inside a lab: namespaces of its own, with no route out."""

import subprocess
import sys

import pytest

from tests.boards.board import LAB, is_in_a_lab
from tests.daemons import need_namespaces, need_programs


def pytest_pyfunc_call(pyfuncitem):
    if is_in_a_lab():
        return None
    need_programs("ip", "ssh", "sshd")
    need_namespaces(*LAB, "true")
    temporary = pyfuncitem.funcargs["tmp_path"] / "lab"
    flags = "-q", "-p", "no:cacheprovider", "-rs", f"--basetemp={temporary}"
    ran = subprocess.run(
        [*LAB, sys.executable, "-m", "pytest", *flags, pyfuncitem.nodeid],
        cwd=pyfuncitem.config.rootpath,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=900,
    )
    if ran.returncode or " passed" not in ran.stdout.splitlines()[-1]:
        pytest.fail(ran.stdout, pytrace=False)
    return True
