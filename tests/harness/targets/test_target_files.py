import os
import subprocess
import sys

import pytest

from harness.errors import WrongUse
from harness.lookup import find_target
from harness.results import Run
from tests.daemons import OLD_SERVER, command, need_namespaces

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
    "it has the unknown key `kernel`; the keys are format, driver, job": ("kernels", "kernel"),
    "[server] has the unknown key `boot`; the keys are command,": (
        "[server]",
        "[server]\nboot = 1",
    ),
    "[limits] has the unknown key `timeout`": ("[server]", "[limits]\ntimeout = 30\n[server]"),
    "got `str` - at `server.reboot`; write it as a list of words": (
        "[server]",
        '[server]\nreboot = "adb reboot"',
    ),
    "unknown placeholder {trakcer}": ("{tracker}", "{trakcer}"),
    "lone brace": ("{key}", "{key"),
    "'no-such-program', which is missing": ("{python}", "no-such-program"),
    "each argument as a string of its own": ('"{python}", "-m"', '"python -m"'),
    "has format 7": ("format = 1", "format = 7"),
    "begin with the line format = 1": ("format = 1", ""),
    "at line 2": ('"python"\n', "python\n"),
    "no {policy}": ("kernels", 'policies = ["exit", "finish"]\nkernels'),
    "cannot run the compiler no-cc": ('kernels = "python"', 'compiler = ["no-cc"]'),
    "it has a [job], but with no driver it is taken for TVM's; name its driver": (
        "[server]",
        '[job]\ncommand = ["{job}"]\n[server]',
    ),
    "has no {tracker}, but with no driver it is taken for TVM's": ("{tracker}", "x"),
    "in require, there is no guarantee 'work-stop'": (
        "kernels",
        'require = ["work-stop"]\nkernels',
    ),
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
        (GOOD.replace('kernels = "python"', ""), "cannot run a good job"),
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
    assert sorted(one.outcome for one in results) == ["held", "held"]
    for result in (one for one in results if "ignores" in one.scenario):
        assert {one.check: one.verdict for one in result.findings}["job is dead"] == "held"
    assert {"rebooted-board", "cleared"} <= {path.name for path in tmp_path.iterdir()}
    assert not list((tmp_path / "beats").iterdir())


# Like TVM 0.8's: it knows one spelling of its last port, and deletes ./rpc unless told otherwise.
TVM_RPC = f"""#!/bin/sh
[ "$1" = server ] && shift || exit 1
folder=rpc
for flag; do
  shift
  case "$flag" in
    --work-dir=*) folder=${{flag#*=}}/.cache; echo "$folder" >>folders;;
    --port-end=*) ;;
    --port_end=*) set -- "$@" "--port-end=${{flag#*=}}";;
    *) set -- "$@" "$flag";;
  esac
done
rm -rf "$folder"
exec "{sys.executable}" -P "{OLD_SERVER}" server --runtime=python "$@"
"""


@pytest.mark.slow
def test_the_cpp_target_serves_an_old_release_and_spares_the_users_folder(tmp_path):
    (tmp_path / "tvm_rpc").write_text(TVM_RPC)
    (tmp_path / "tvm_rpc").chmod(0o755)
    (tmp_path / "rpc").mkdir()
    env = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    chosen = "((sleeps or raises or large_reply) and kill-worker) or goes_to_another"
    ran, results = run(tmp_path, "tvm-cpp", chosen, env=env)
    folders = (tmp_path / "folders").read_text().split()

    assert (ran.returncode, [one.outcome for one in results]) == (0, ["held"] * 4), ran.stdout
    assert (tmp_path / "rpc").exists()
    assert len(set(folders)) == len(folders) == 6


def test_tvm_rpc_without_a_work_folder_is_refused(tmp_path):
    (tmp_path / "tvm_rpc").touch(0o755)
    (tmp_path / "t.toml").write_text(
        'format = 1\n[server]\ncommand = ["env", "./tvm_rpc", "server", "{tracker}"]'
    )
    with pytest.raises(WrongUse, match="and delete it; add"):
        find_target(str(tmp_path / "t.toml"))


@pytest.mark.tvm
def test_a_temporary_folder_that_is_mounted_noexec(tmp_path):
    mount = 'mount -t tmpfs -o noexec tmpfs "$0" && TMPDIR=$0 exec "$@"'
    inside = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, tmp_path]
    need_namespaces(*inside, "true")
    arguments = [sys.executable, "-m", "harness", "run", "--target=tvm", "--report", tmp_path]
    ran = subprocess.run([*inside, *arguments], capture_output=True, text=True)

    assert ran.returncode == 2
    assert "is mounted noexec" in ran.stderr
