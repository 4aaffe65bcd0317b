"""The server starts wherever stock TVM's does, and its files behave as a board's owner expects."""

import importlib.util
import subprocess
from pathlib import Path

import pytest
import trio

from rpcstack import client
from rpcstack.client import Session
from rpcstack.host.linux import LinuxHost
from rpcstack.protocol.address import Address
from rpcstack.protocol.tracker import Grant
from tests.daemons import OURS, call, summary, until

HANG = "import time\ndef f(): time.sleep(60)"
# Runs its arguments with no system call newer than statx, which came with Linux 4.11, nor that.
OLD_LINUX = """
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>
int main(int count, char **words) {
  struct sock_filter program[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
      BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, SYS_statx, 1, 0),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS)};
  struct sock_fprog filter = {sizeof program / sizeof *program, program};
  prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) || execvp(words[1], words + 1);
}
"""


def in_session(address, steps):
    async def run():
        with await Session.open(LinuxHost(), Grant(*address, "board"), 30) as session:
            return await steps(session)

    return trio.run(run)


def ask(server, verb, *arguments):
    return in_session(server.address, lambda one: one.call(f"tvm.rpc.server.{verb}", *arguments))


@pytest.mark.parametrize("flag", ["--on-timeout=kill-worker", "--on-timeout=finish", "--no-fork"])
def test_linux_4_9_and_a_python_built_for_it(daemons, tmp_path, flag):
    subprocess.run(["cc", "-xc", "-", "-o", tmp_path / "old"], input=OLD_LINUX.encode(), check=True)
    (tmp_path / "sitecustomize.py").write_text(
        "import os\nfor name in 'pidfd_open', 'memfd_create': vars(os).pop(name, None)"
    )
    old = {"prefix": [tmp_path / "old"], "env": {"PYTHONPATH": str(tmp_path)}}
    tracker = daemons.tracker(**old)
    daemons.server(tracker, flag, "--relaunch-delay=0.1", **old)

    with pytest.raises(client.SessionTimeout):
        call(tracker.address, HANG, limit_s=1)
    assert call(tracker.address, "import os\ndef f(): return hasattr(os, 'memfd_create')") is False


@pytest.mark.tvm
def test_a_tvm_with_only_its_runtime_library(daemons, tmp_path):
    (package,) = importlib.util.find_spec("tvm").submodule_search_locations
    (board := tmp_path / "board").mkdir()
    subprocess.run(["cp", "--recursive", "--symbolic-link", package, board], check=True)
    for library in board.glob("tvm/lib/libtvm_*.so"):
        if library.name != "libtvm_runtime.so":
            library.unlink()
    server = daemons.server(None, runtime="tvm", env={"PYTHONPATH": str(board)})

    assert in_session(server.address, lambda session: session.call("rpc.test.addone", 1)) == 2
    _, _, loaded_tvm, *_ = server.tree()  # Its workers come and go.
    libraries = {Path(one.path).name for one in loaded_tvm.memory_maps()}
    assert {"libtvm_runtime.so", "libtvm_compiler.so"} & libraries == {"libtvm_runtime.so"}


@pytest.mark.parametrize("runtime", ["python", pytest.param("tvm", marks=pytest.mark.tvm)])
def test_only_reading_leaves_the_work_folder_and_keep_dir(daemons, tmp_path, runtime):
    (kept := tmp_path / "kept").mkdir()
    (other := tmp_path / "kept too").write_text("mine")
    (kept / "link").symlink_to(other)
    server = daemons.server(None, "--keep-dir=kept", runtime=runtime)

    for name in "../escaped", f"{kept}/../escaped", str(other), str(kept / "link"):
        with pytest.raises(client.RemoteError, match="outside the session's work folder"):
            ask(server, "upload", name, b"x")
    with pytest.raises(client.RemoteError, match="outside"):
        ask(server, "remove", str(other))
    assert ask(server, "download", str(other)) in (b"mine", "mine")

    ask(server, "upload", "passing", b"x")
    ask(server, "upload", str(kept / "weights"), b"large")
    for name in kept / "link", kept, kept / "never made":
        ask(server, "remove", str(name))
    assert (ask(server, "listdir", ""), ask(server, "listdir", str(kept))) == ("", "weights")
    server.process.terminate()
    server.process.wait()
    assert ((kept / "weights").read_bytes(), other.read_text()) == (b"large", "mine")
    assert not list(tmp_path.rglob("escaped")) + list((tmp_path / "tmp").iterdir())


def test_an_upload_that_does_not_fit_leaves_the_kept_file_whole(daemons, tmp_path):
    (kept := tmp_path / "kept").mkdir()
    server = daemons.server(None, "--keep-dir=kept", prefix=["prlimit", "--fsize=100000"])
    ask(server, "upload", str(kept / "weights"), b"first")
    with pytest.raises(client.RemoteError, match=r"File too large.*weights"):
        ask(server, "upload", str(kept / "weights"), bytes(200_000))

    assert [path.read_bytes() for path in kept.iterdir()] == [b"first"]


@pytest.mark.parametrize(
    ("flags", "hosts"),
    [
        (["--custom-addr=127.0.0.2"], {"127.0.0.1", "127.0.0.2"}),
        (["--custom-addr=localhost"], {"127.0.0.1"}),
        (["--custom-addr=0.0.0.0"], {"127.0.0.1"}),
        (["--custom-addr=192.0.2.1"], {"127.0.0.1"}),  # Another machine's, as behind a router.
        (["--custom-addr=127.0.0.2", "--host=127.0.0.3"], {"127.0.0.3"}),
    ],
)
def test_it_listens_on_a_custom_address_that_is_its_own(daemons, flags, hosts):
    server = daemons.server(daemons.tracker(), *flags)
    held = [one for process in server.tree() for one in process.net_connections("tcp")]
    listening = {Address(*one.laddr) for one in held if one.status == "LISTEN"}
    assert listening == {Address(host, server.address.port) for host in hosts}


def test_stock_flags_may_be_shortened(daemons):
    tracker = daemons.start([*OURS["tracker"], "--ho", "127.0.0.1", "--si"])
    flags = f"--tr {tracker.address} --k --s --lo= --no --c=127.0.0.2 --runtime python"
    daemons.start([*OURS["server"], *flags.split()])
    until(lambda: (seen := summary(tracker.address)) and seen.queue("--s").free)

    assert call(tracker.address, "def f(): return 1", key="--s") == 1
    assert not Path(tracker.log_path).read_text()
