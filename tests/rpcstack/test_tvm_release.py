"""A TVM that will not do is refused at the start, in one line."""

import os
import subprocess
import sys

import pytest

from tests.daemons import command
from tests.harness.runs import only_line


def install(folder, files, **versions):
    for name in files:
        (folder / "tvm" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "tvm" / name).write_text("raise SystemExit('it was imported')")
    for name, version in versions.items():
        (info := folder / f"{name}-{version}.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}")
    return os.environ | {"PYTHONPATH": str(folder)}


def test_the_server_refuses_a_tvm_before_0_25(tmp_path):
    env = install(tmp_path, ["__init__.py", "contrib/cc.py"])
    line = only_line(command("rpcstack", "server", env=env))
    assert "is older than 0.25, which this needs; pip install 'apache-tvm==" in line


@pytest.mark.parametrize(
    ("file", "ffi", "cause"),
    [("contrib/cc.py", "0.1.9", "older than 0.25"), ("support/cc.py", "0.1.16", "segfaults")],
)
def test_the_runner_refuses_those_and_a_pair_that_segfaults(tmp_path, file, ffi, cause):
    env = install(tmp_path, ["__init__.py", file], apache_tvm="0.27.0.post1", apache_tvm_ffi=ffi)
    arguments = [sys.executable, "-c", "import rpcstack.tuner.metaschedule"]
    line = subprocess.run(arguments, env=env, capture_output=True, text=True).stderr.splitlines()[
        -1
    ]
    assert (cause in line, "pip install" in line) == (True, True), line
