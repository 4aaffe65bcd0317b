"""The shell on a device, with Debian's tools, with Android's, and with BusyBox."""

import fcntl
import os
import shutil
import subprocess
import sys
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path

import psutil
import pytest
import trio

from rpcstack.gateway.sweeper import Sweeper
from rpcstack.host.board import BadSetUp, BoardError, Location
from rpcstack.host.linux import LinuxHost
from rpcstack.server.settings import ServerSettings
from tests.boards.board import poor_tools
from tests.daemons import is_alive, need_namespaces, need_programs, until
from tests.gateways import UNTAGGED

TOOLS = {"Debian": None, "Android": ("mksh", "toybox"), "BusyBox": ("busybox", "busybox")}
SETTINGS = ServerSettings(heartbeat_s=0.3)
HIDDEN = [*UNTAGGED, "/bin/sleep", "60"]
# It holds a lock for as long as it lives, which is 20 s at most.
HOPPER = """
#include <fcntl.h>
#include <sys/file.h>
#include <time.h>
#include <unistd.h>
int main(int count, char **words) {
  flock(open(words[1], O_RDONLY), LOCK_EX);
  for (time_t end = time(0) + 20; time(0) < end && !fork(); usleep(2000)) setsid();
}
"""


@pytest.fixture(
    params=[pytest.param(one, marks=[pytest.mark.boards] * bool(TOOLS[one])) for one in TOOLS],
    autouse=True,
)
def tools(request, tmp_path, monkeypatch):
    if programs := TOOLS[request.param]:
        need_programs(*programs)
        monkeypatch.setenv("PATH", str(poor_tools(tmp_path / "bin", *programs)))


@asynccontextmanager
async def connected(folder, name="pi"):
    location = Location(f"{name} {folder}", None, None, str(folder / "a b"), {"A": "$x '"}, "/")
    with (
        closing(LinuxHost().access_board(location, lambda line: None)) as access,
        trio.fail_after(120),
    ):
        async with access.connect() as board:
            await board.make_work_dir()
            yield board


async def python(board, source, role="server"):
    outcome = await board.run([sys.executable, "-c", f"import os, time\n{source}"], role)
    assert outcome.status == 0, outcome
    return outcome.last_words


async def daemon(board, role="server"):
    """With a name that would confuse a careless reader of /proc."""
    source = (
        "open('/proc/self/comm', 'w').write('a) Z 1\\n) x')\n"
        "if pid := os.fork(): print(pid)\nelse: os.setsid(); time.sleep(60)"
    )
    return psutil.Process(int(await python(board, source, role)))


async def test_a_command_gets_its_words_folder_and_environment(tmp_path):
    words = ["a b", "it's", '"', "$(id)", "*", "", "é\n;", "\\", "}"]
    source = "import os, sys; print((sys.argv[1:], os.getcwd(), *map(os.getenv, ('TMPDIR', 'A'))))"
    async with connected(tmp_path) as board:
        said = await board.run([sys.executable, "-c", source, *words], "server")
        assert said == (0, repr((words, board.work_dir, board.work_dir, "$x '")))
        assert (await board.run(["sh", "-c", "kill -SEGV $$"], "server")).status == -11
        assert await python(board, "print('half a line', end='')") == "half a line"
        assert (await board.run(["no-such-program"], "server")).status == 127


async def test_only_marked_processes_are_killed(tmp_path):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as stranger:
        async with connected(tmp_path) as board, connected(tmp_path, "other") as other:
            ours, theirs = await daemon(board), await daemon(other)
            assert len(await Sweeper(SETTINGS).sweep(board, None)) == 0
            assert len(await Sweeper(SETTINGS).sweep(board, "server")) == 1
            assert (is_alive(ours), is_alive(theirs), stranger.poll()) == (False, True, None)
        stranger.communicate(b"\n")


async def test_the_end_of_a_connection_clears_up(tmp_path):
    async with connected(tmp_path) as board:
        left = [await daemon(board, role) for role in ("server", "hook")]
        await python(board, "open('.litter', 'w')")
    until(lambda: not any(map(is_alive, left)))
    assert os.listdir(tmp_path / "a b") == []


async def test_a_later_connection_clears_what_an_earlier_one_could_not(tmp_path):
    with pytest.raises(BoardError, match="its shell has ended"):  # noqa: PT012
        async with connected(tmp_path) as board:
            left = await daemon(board)
            mark = left.environ()["RPCSTACK_MARK"].replace("-server", "-shell")
            for shell in psutil.Process().children():
                if shell.environ().get("RPCSTACK_MARK") == mark:
                    shell.kill()
            await trio.sleep_forever()
    assert is_alive(left)
    async with connected(tmp_path) as board:
        assert len(await Sweeper(SETTINGS).sweep(board, None)) == 1
        assert (is_alive(left), os.listdir(tmp_path / "a b")) == (
            False,
            [Path(board.work_dir).name],
        )


async def test_a_work_folder_is_emptied_whatever_is_in_it(tmp_path):
    (tmp_path / "kept").mkdir()
    (tmp_path / "kept/model").touch()
    litter = (
        f"os.symlink('{tmp_path}/kept', 'link'); os.symlink('none', '..broken')\n"
        "open('-rf\\n', 'w')\n"
        "os.makedirs('locked/in'); os.chmod('locked', 0)\n"
        "for _ in range(1200): os.mkdir('out'); os.chdir('out')"
    )
    async with connected(tmp_path) as board:
        await python(board, litter)
        await board.empty_work_dir()
        assert os.listdir(board.work_dir) == []

        os.rmdir(board.work_dir)
        os.symlink(tmp_path / "kept", board.work_dir)
        with pytest.raises(BoardError, match="cannot empty the work folder"):
            await board.empty_work_dir()
    assert (tmp_path / "kept/model").exists()


async def test_the_servers_own_files_are_kept_and_a_jobs_among_them_are_not(tmp_path):
    async with connected(tmp_path) as board:
        await python(board, "os.makedirs('own/in'); open('own/in/socket', 'w'); open('.log', 'w')")
        await board.keep_present_files()
        litter = "os.makedirs('own/job/in'); open('own/in/job', 'w'); os.symlink('/', 'link')"
        await python(board, litter)
        await board.empty_work_dir()
        left = {str(one.relative_to(board.work_dir)) for one in Path(board.work_dir).rglob("*")}
    assert left == {"own", "own/in", "own/in/socket", ".log"}


async def test_a_process_whose_main_thread_has_ended_is_found(tmp_path):
    source = (
        "import ctypes, threading\nif pid := os.fork(): print(pid)\nelse:\n"
        "    threading.Thread(target=time.sleep, args=[60]).start()\n"
        "    ctypes.CDLL(None).pthread_exit(None)"
    )
    async with connected(tmp_path) as board:
        pid = int(await python(board, source))
        until(lambda: psutil.Process(pid).status() == psutil.STATUS_ZOMBIE)
        assert len(await Sweeper(SETTINGS).sweep(board, "server")) == 1
        assert len(list(Path(f"/proc/{pid}").glob("task/*"))) <= 1


async def test_a_process_without_the_mark_is_ours_if_it_is_in_the_work_folder(tmp_path):
    source = (
        "import subprocess\nos.mkdir('in')\n"
        f"child = subprocess.Popen({HIDDEN}, env={{}}, cwd='in')\n"
        f"print(child.pid, file=open('{tmp_path}/pid', 'w'))"
    )
    async with connected(tmp_path) as board, connected(tmp_path, "other") as other:
        await python(board, source)
        stray, hook = (
            psutil.Process(int((tmp_path / "pid").read_text())),
            await daemon(board, "hook"),
        )
        assert await Sweeper(SETTINGS).sweep(other, "server") == []
        assert await Sweeper(SETTINGS).sweep(board, "server") == ["sleep"]
        assert (is_alive(stray), is_alive(hook)) == (False, True)


@pytest.fixture(scope="module")
def hopper(tmp_path_factory):
    path = tmp_path_factory.mktemp("hopper") / "hopper"
    subprocess.run(["cc", "-xc", "-", "-o", path], input=HOPPER, text=True, check=True)
    return str(path)


def is_unlocked(path):
    with open(path) as file, suppress(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


async def test_a_daemon_that_keeps_forking_to_a_new_pid_is_killed(tmp_path, hopper):
    (lock := tmp_path / "lock").touch()
    async with connected(tmp_path) as board:
        await board.run([hopper, str(lock)], "server")
        assert not is_unlocked(lock)
        await Sweeper(ServerSettings()).sweep(board, "server")
        until(lambda: is_unlocked(lock), within_s=5)
        await board.run([hopper, str(lock)], "server")
    until(lambda: is_unlocked(lock), within_s=5)


async def test_a_strangers_environ_is_never_read(tmp_path, monkeypatch):
    """That blocks if it is stuck in a driver with its memory locked. Here a pipe stands in."""
    unshare = "/usr/bin/unshare", "--map-root-user", "--mount"
    need_namespaces(*unshare, "/bin/true")
    os.mkfifo(pipe := tmp_path / "pipe")
    (tmp_path / "sh").write_text(f'#!/bin/sh\nexec {" ".join(unshare)} {shutil.which("sh")} "$@"')
    (tmp_path / "sh").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    with subprocess.Popen(["/bin/cat"], stdin=subprocess.PIPE) as stranger:
        async with connected(tmp_path) as board:
            mount = "/bin/mount", "-nc", "--bind", str(pipe), f"/proc/{stranger.pid}/environ"
            assert await board.run(mount, "hook") == (0, "")
            await daemon(board)
            assert len(await Sweeper(ServerSettings()).sweep(board, "server")) == 1


async def test_a_short_file_is_told_from_a_whole_one(tmp_path):
    name = "-a [b]*\\.so"
    async with connected(tmp_path) as board:
        await python(board, f"os.mkdir('in'); open({'in/' + name!r}, 'w').write('12345')")
        asked = (name, 6), (f"{board.work_dir}/in/{name}", 6), (name, 5), ("*", 6)
        assert [await board.is_cut_short(*one) for one in asked] == [True, True, False, False]
        await python(board, f"open({name!r}, 'w').write('123456')")
        assert not await board.is_cut_short(name, 6)


async def test_a_child_without_the_mark_is_waited_for_and_never_signalled(tmp_path):
    source = (
        "import subprocess\nif not os.fork():\n"
        f"    child = subprocess.Popen({HIDDEN}, env={{}}, cwd='/')\n"
        f"    print(child.pid, file=open('{tmp_path}/pid', 'w'), flush=True); time.sleep(60)"
    )
    async with connected(tmp_path) as board:
        await python(board, source)
        note = tmp_path / "pid"
        child = psutil.Process(int(until(lambda: note.exists() and note.read_text())))
        with pytest.raises(BoardError, match=f"process {child.pid} "):
            await Sweeper(SETTINGS).sweep(board, "server")
        assert is_alive(child)
        child.kill()


async def test_a_slow_stop_runs_to_its_end_and_then_the_rest_is_cleared(tmp_path):
    async with connected(tmp_path) as board:
        left = await daemon(board)
        await board.run_at_the_end(["sh", "-c", f"sleep 4; : >{tmp_path}/stopped"])
    until(lambda: not is_alive(left))
    assert ((tmp_path / "stopped").exists(), os.listdir(tmp_path / "a b")) == (True, [])


async def test_a_device_has_one_owner(tmp_path):
    async with connected(tmp_path):
        with pytest.raises(BadSetUp, match="another gateway"):
            async with connected(tmp_path):
                pass
