import os
import sys

import pytest

from harness.errors import WrongUse
from harness.results import Run
from harness.runner.lookup import find_target
from tests.daemons import command

SERVER = '"{python}", "-m", "rpcstack", "server", "--runtime=python", "--tracker={tracker}"'
GOOD = f"""format = 1
kernels = "python"

[server]
command = [{SERVER}, "--key={{key}}", "--port={{port}}", "--port-end={{port_end}}"]
"""


def run(folder, target, keywords, **options):
    ran = command("rpcharness", "run", "--target", target, "-k", keywords, cwd=folder, **options)
    saved = folder / "reports/results.json"
    return ran, Run.read(saved).results if saved.exists() else []


def test_a_bom_crlf_and_non_ascii_paths(tmp_path):
    (folder := tmp_path / "Büro 实验").mkdir()
    (folder / "démarrer").write_text('#!/bin/sh\nexec "$@"\n')
    (folder / "démarrer").chmod(0o755)
    text = GOOD.replace("command = [", 'command = ["./démarrer", ')
    (folder / "cible é.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")

    ran, results = run(tmp_path, folder / "cible é.toml", "segfaults and kill-worker")
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert [(one.target, one.outcome) for one in results] == [("cible é", "held")]


MISTAKES = {
    "unknown field `kernel`": ("kernels", "kernel"),
    "got `str` - at `server.reboot`": (
        "[server]",
        '[server]\nreboot = "adb reboot"',
    ),
    "unknown placeholder {trakcer}": ("{tracker}", "{trakcer}"),
    "lone brace": ("{key}", "{key"),
    "'no-such-program', which is missing": ("{python}", "no-such-program"),
    "each argument as a string of its own": ('"{python}", "-m"', '"python -m"'),
    "has format 7": ("format = 1", "format = 7"),
    "under the key format": ("format = 1", ""),
    "at line 2": ('"python"\n', "python\n"),
    "no {policy}": ("kernels", 'policies = ["exit", "finish"]\nkernels'),
    "cannot run the compiler no-cc": ('kernels = "python"', 'compiler = ["no-cc"]'),
    "limits.session_s": ("[server]", "[limits]\nsession_s = 0\n[server]"),
}


@pytest.mark.parametrize("cause", MISTAKES)
def test_a_mistake_in_the_file_names_its_cause(tmp_path, cause):
    (tmp_path / "t.toml").write_text(GOOD.replace(*MISTAKES[cause]))
    with pytest.raises(WrongUse) as raised:
        find_target(str(tmp_path / "t.toml"))
    assert cause in str(raised.value)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            GOOD.replace("--runtime=python", "--wrong"),
            "server command of t exited with code 2, saying",
        ),
        (GOOD + '[tracker]\ncommand = ["true"]', "tracker command of t exited with code 0"),
        (GOOD + 'restart = ["false"]', "server.restart of board-1 ended with status 1"),
        (GOOD.replace('kernels = "python"', ""), "cannot run a good kernel"),
    ],
    ids=["server", "tracker", "restart", "kernels"],
)
def test_a_command_that_does_not_work_gets_one_message(tmp_path, text, cause):
    (tmp_path / "t.toml").write_text(text)
    ran, results = run(tmp_path, "t.toml", "")
    (line,) = filter(None, ran.stderr.splitlines())
    assert (ran.returncode, results, cause in line) == (2, [], True), line


def test_a_missing_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "tvm", None)
    with pytest.raises(WrongUse, match="install this package's tvm extra"):
        find_target("tvm")


def test_a_remote_device_is_judged_over_the_wire_and_rebooted_by_command(tmp_path):
    (tmp_path / "beats").mkdir()
    remote = f"""remote = true
beat_folder = "{tmp_path}/beats"
reboot = ["touch", "rebooted-{{key}}"]
restart = ["touch", "cleared"]
"""
    (tmp_path / "t.toml").write_text(GOOD + remote)
    ran, results = run(
        tmp_path, "t.toml", "reboot_in_mid or (ignores and kill-worker) or freeze_while"
    )

    assert ran.returncode == 0, ran.stdout
    assert sorted(one.outcome for one in results) == ["held", "held", "skipped"]
    for result in (one for one in results if "ignores" in one.scenario):
        assert {one.check: one.verdict for one in result.findings}["job is dead"] == "held"
    assert {"rebooted-board", "cleared"} <= {path.name for path in tmp_path.iterdir()}
    assert not list((tmp_path / "beats").iterdir())


def test_the_cpp_servers_file(tmp_path):
    """The wheel has no C++ server. This stand-in takes only its form of command line."""
    (tmp_path / "tvm_rpc").write_text(
        '#!/bin/sh\n[ "$1" = server ] && shift || exit 1\n'
        'for flag; do case "$flag" in --*=*) ;; *) exit 1;; esac; done\n'
        f'exec "{sys.executable}" -m rpcstack server --runtime=tvm "$@"\n'
    )
    (tmp_path / "tvm_rpc").chmod(0o755)
    env = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    ran, results = run(tmp_path, "tvm-cpp", "sleeps and kill-worker", env=env)
    assert (ran.returncode, [one.outcome for one in results]) == (0, ["held"]), ran.stdout
