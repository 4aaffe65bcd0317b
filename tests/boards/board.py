"""A test board: a real sshd or adbd in namespaces, on a link that can drop, with a power switch.

Nothing here calls reboot(2). The board's `reboot` leaves a request in a folder that exists only
inside it, and the lab then ends the board's namespaces and makes new ones.
"""

import os
import shutil
import socket
import subprocess
import threading
import time
import uuid
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.daemons import until

# Whatever runs in the lab ends with it. The shell stays its first process, to reap orphans.
LAB = [
    *("unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"),
    *("sh", "-c", 'PATH=$PATH:/usr/sbin:/sbin; ip link set lo up && TESTS_LAB=1 "$@"; exit', "sh"),
]
ADDRESS = "198.18.0.2"  # From the range for benchmarks.
WAYS = [
    "ssh",
    pytest.param("adb", marks=pytest.mark.skipif(not shutil.which("adbd"), reason="no adbd")),
]

# adbd also listens on vsock, which no network namespace confines.
NO_VSOCK = """
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>
int main(int count, char **words) {
  struct sock_filter program[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_socket, 0, 3),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[0])),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, AF_VSOCK, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EAFNOSUPPORT),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  struct sock_fprog filter = {sizeof program / sizeof *program, program};
  prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter)) return 1;
  if (socket(AF_VSOCK, SOCK_STREAM, 0) >= 0 || errno != EAFNOSUPPORT) return 1;
  return execvp(words[1], words + 1);
}
"""
INIT = f"""set -e
until ip link show eth0 >/dev/null 2>&1; do sleep 0.01; done
ip address add {ADDRESS}/24 dev eth0
ip link set eth0 up
ip link set lo up
mount --bind boot_id /proc/sys/kernel/random/boot_id
mount -t tmpfs none tmp
mount --bind requests only-on-the-board
"$@" &
wait
"""
# adbd would make /data/local/tmp on the real machine, so it gets a root folder of its own.
OWN_ROOT = """set -e
mkdir -p root && mount -t tmpfs none root
for entry in /*; do
  if [ -L "$entry" ]; then cp -P "$entry" root; fi
  if [ -d "$entry" ] && [ ! -L "$entry" ] && [ "$entry" != /data ]; then
    mkdir "root$entry" && mount --rbind "$entry" "root$entry"
  fi
done
mkdir -p root/data/local/tmp && mount --bind tmp root/data/local/tmp
exec chroot root "$@"
"""


def is_in_a_lab():
    return "TESTS_LAB" in os.environ


def run(*command, **options):
    subprocess.run([str(word) for word in command], check=True, **options)


def poor_tools(folder, shell="mksh", box="toybox"):
    """A folder to be all of PATH. By default it has Android's shell and tools, and few of those."""
    folder.mkdir()
    (folder / "sh").symlink_to(shutil.which(shell))
    for name in "env", "grep", "find", "ls", "mkdir", "mv", "chmod", "rm", "rmdir", "sleep":
        (folder / name).symlink_to(shutil.which(box))
    return folder


class Board:
    def __init__(self, folder, way):
        assert is_in_a_lab()
        assert [name for _, name in socket.if_nameindex() if name.startswith("e")] == []
        self.folder, self.way = folder / "board", way
        self.boots = 0
        self.temp_dir = str(self.folder / "tmp") if way == "ssh" else "/data/local/tmp"
        self.where = {"ssh": "pi@board"} if way == "ssh" else {"adb": f"{ADDRESS}:5555"}
        self.reboot = [str(self.folder / "reboot")]
        self.power_cycle = ["touch", str(self.folder / "requests/power")]
        self._is_done = threading.Event()
        self._switch = threading.Thread(target=self._serve_requests)

    def __enter__(self):
        for name in "tmp", "requests", "only-on-the-board", "home/.ssh":
            (self.folder / name).mkdir(parents=True)
        inside = self.folder / "only-on-the-board"
        (self.folder / "requests/is-inside").touch()
        script = self.folder / "reboot"
        script.write_text(f"#!/bin/sh\n[ -e {inside}/is-inside ] && : >{inside}/reboot\n")
        script.chmod(0o755)
        run("ip", "link", "add", "switch", "type", "bridge")
        run("ip", "address", "add", "198.18.0.1/24", "dev", "switch")
        run("ip", "link", "set", "switch", "up")
        os.environ["HOME"] = str(self.folder / "home")
        self._daemon = self._set_up_sshd() if self.way == "ssh" else self._set_up_adbd()
        self._power_on()
        self._switch.start()
        return self

    def __exit__(self, *_):
        self._is_done.set()
        self._switch.join()
        self._power_off()

    def processes(self):
        return psutil.Process(self._top.pid).children(recursive=True)

    def marked(self):
        found = []
        for process in self.processes():
            with suppress(psutil.Error):
                found += [process] * ("RPCSTACK_MARK" in process.environ())
        return found

    def files(self):
        return os.listdir(f"/proc/{self._top.pid}/root{self.folder}/tmp")

    def set_link(self, state):
        run("ip", "link", "set", "cable", state)

    def freeze(self):
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                process.suspend()

    def thaw(self):
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                process.resume()

    def _set_up_sshd(self):
        home = self.folder / "home"
        for key in self.folder / "host-key", home / ".ssh/id_ed25519":
            run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
        (home / ".ssh/known_hosts").write_text(
            f"[{ADDRESS}]:2222 {(self.folder / 'host-key.pub').read_text()}"
        )
        # Only the user's own configuration knows where "board" is.
        (home / ".ssh/config").write_text(
            f"Host board keyless stranger\nHostName {ADDRESS}\nPort 2222\n"
            "Host keyless\nPubkeyAuthentication no\nHost stranger\nHostKeyAlias other\n"
        )
        (home / ".ssh/config").chmod(0o600)
        users = f"root:x:0:0::{home}:/bin/sh\npi:x:1000:1000::{self.folder}:/bin/sh\n"
        (self.folder / "passwd").write_text(users)
        run("mount", "--bind", self.folder / "passwd", "/etc/passwd")
        (self.folder / "sshd_config").write_text(
            f"ListenAddress {ADDRESS}:2222\nHostKey {self.folder}/host-key\nPidFile none\n"
            f"AuthorizedKeysFile {home}/.ssh/id_ed25519.pub\nStrictModes no\n"
            f"PasswordAuthentication no\nSetEnv TMPDIR={self.folder}/tmp\n"
        )
        # As root it would want a second user, which this namespace does not have.
        as_pi = "unshare", "--map-user=1000", "--map-group=1000"
        return [*as_pi, shutil.which("sshd"), "-D", "-e", "-f", f"{self.folder}/sshd_config"]

    def _set_up_adbd(self):
        run("cc", "-xc", "-", "-o", self.folder / "no-vsock", input=NO_VSOCK, text=True)
        path = f"PATH={poor_tools(self.folder / 'bin')}:{os.environ['PATH']}"
        adbd = "env", path, self.folder / "no-vsock", shutil.which("adbd")
        return ["sh", "-c", OWN_ROOT, "sh", *adbd]

    def _power_on(self):
        (self.folder / "boot_id").write_text(f"{uuid.uuid4()}\n")
        namespaces = "unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"
        with (self.folder / "console").open("a") as console:
            self._top = subprocess.Popen(
                [*namespaces, "sh", "-c", INIT, "sh", *self._daemon],
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
            )
        until(self.processes)
        peer = "peer", "name", "eth0", "address", "02:00:00:00:00:02", "netns", self._top.pid
        run("ip", "link", "add", "cable", "master", "switch", "up", "type", "veth", *peer)
        until(self._is_listening)
        self.boots += 1

    def _is_listening(self):
        assert self._top.poll() is None, (self.folder / "console").read_text()
        tables = [Path(f"/proc/{self._top.pid}/net/{name}") for name in ("tcp", "tcp6")]
        return any(" 0A " in table.read_text() for table in tables if table.exists())

    def _power_off(self):
        # The link goes first, or peers would get a polite close that no real board sends.
        run("ip", "link", "delete", "cable")
        processes = self.processes()
        self._top.kill()
        self._top.wait()
        psutil.wait_procs(processes[:1])

    def _serve_requests(self):
        while not self._is_done.wait(0.05):
            for request in self.folder / "requests/reboot", self.folder / "requests/power":
                if request.exists():
                    request.unlink()
                    self._power_off()
                    time.sleep(1)
                    self._power_on()
