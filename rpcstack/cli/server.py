"""`rpcstack server`"""

import importlib.util
import os
import secrets
import socket
import sys
import time
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal

import click
import trio

from rpcstack.cli import daemon
from rpcstack.cli.logs import daemon_log
from rpcstack.cli.terminal import StockCommand, host_and_port
from rpcstack.descendants import adopt_orphans, kill_descendants
from rpcstack.host import CannotStart
from rpcstack.host.linux import LinuxHost
from rpcstack.host.linux.forkserver import ForkServer
from rpcstack.host.linux.jobs import Jobs
from rpcstack.host.linux.sockets import SocketStream
from rpcstack.host.linux.temporary import TemporaryFolders
from rpcstack.protocol import limits
from rpcstack.runtimes import RuntimeSettings
from rpcstack.server.launcher import Launcher
from rpcstack.server.policies import find_policy
from rpcstack.server.serving import serve
from rpcstack.server.settings import ServerSettings
from rpcstack.tvm_release import problem_with_serving

_DEFAULT = ServerSettings()
_STOCK_FLAGS = (
    "--host --port --port-end --through-proxy --tracker --key --silent --load-library --no-fork "
    "--custom-addr"
)


@click.command(cls=StockCommand, stock_flags=_STOCK_FLAGS, context_settings={"show_default": True})
@click.option(
    "--tracker", type=host_and_port, metavar="HOST:PORT", help="Register with this tracker."
)
@click.option(
    "--key",
    default="",
    show_default=False,
    help="The device key: the name under which clients ask for this kind of device.",
)
@daemon.host_option("this machine's address on the way to the tracker, or else 127.0.0.1")
@daemon.daemon_options(_DEFAULT.port)
@daemon.custom_addr_option
@click.option(
    "--through-proxy",
    is_flag=True,
    help="Do not listen, but connect to TVM's RPC proxy at --host and --port.",
)
@click.option(
    "--runtime",
    type=click.Choice(["python", "tvm"]),
    help="tvm runs compiled kernels, and python runs uploaded .py files.  "
    "[default: tvm if it is installed]",
)
@click.option(
    "--load-library",
    default="",
    show_default=False,
    metavar="A.so:B.so",
    help="Load these libraries before each session.",
)
@click.option(
    "--keep-dir",
    type=click.Path(exists=True, file_okay=False, writable=True, resolve_path=True),
    help="Let clients upload to this folder, by absolute path. Files there outlast the session.",
)
@click.option(
    "--no-fork",
    is_flag=True,
    help="Start a new Python for each session, for drivers that break in a forked process.",
)
@click.option(
    "--on-timeout",
    default=_DEFAULT.on_timeout,
    metavar="POLICY",
    help="How to end a job that outlives its limit: kill-worker, exit, finish or module:Class.",
)
@daemon.max_session_option
@daemon.time_option(
    "--grace", "grace_s", "Kill the whole server if a job still runs this long after its limit."
)
@daemon.time_option(
    "--relaunch-delay", "relaunch_s", "Wait this long before starting a server that has ended."
)
@daemon.time_option("--heartbeat", "heartbeat_s", "Tell the tracker this often that we are alive.")
@daemon.time_option(
    "--start-timeout", "start_s", "Give up on a server or a worker that takes longer to start."
)
def server(
    runtime: Literal["python", "tvm"] | None,
    load_library: str,
    keep_dir: str | None,
    no_fork: bool,
    silent: bool,
    log_json: bool,
    port_end: int | None,
    **options: Any,
) -> None:
    """Run clients' kernels on this device, and end those that hang.

    Anyone who can get a session can run any code on this machine, as this user.
    """
    port_end = daemon.end_of_ports(options["port"], port_end)
    # Cloned boards share a host name, and so do two servers on one machine.
    name = f"{socket.gethostname()}-{secrets.token_hex(4)}" if options["through_proxy"] else None
    settings = ServerSettings(port_end=port_end, boot=_this_boot(), name=name, **options)
    libraries = _libraries(load_library)
    runtime_settings = RuntimeSettings(_choose(runtime), libraries, not no_fork, keep_dir)
    isolated = _vet(settings, runtime_settings)
    launcher, temporary = Launcher(settings), TemporaryFolders()

    def run_server(link: socket.socket) -> None:
        os.register_at_fork(after_in_child=link.close)
        host = LinuxHost(jobs=Jobs(runtime_settings, isolated), temporary=temporary.folder)
        trio.run(serve, host, settings, SocketStream(trio.socket.from_stdlib_socket(link)))

    adopt_orphans()  # In case the fork server is killed.
    with daemon_log(silent, log_json):
        while True:
            try:
                # A new fork server can be split off only outside trio.run.
                with closing(ForkServer(run_server, temporary.for_one_server)) as servers:
                    return daemon.run_until_stopped(partial(launcher.run, LinuxHost(servers)))
            except ChildProcessError:  # The launcher has logged it.
                pass
            except (BlockingIOError, MemoryError) as error:
                click.echo(f"cannot fork: {error}; trying again", err=True)
                time.sleep(settings.relaunch_s)
            finally:
                kill_descendants()
                temporary.sweep()


def _this_boot() -> str | None:
    with suppress(OSError):  # Android may forbid it.
        return Path("/proc/sys/kernel/random/boot_id").read_text()[:8]
    return None


def _choose(runtime: Literal["python", "tvm"] | None) -> Literal["python", "tvm"]:
    has_tvm = importlib.util.find_spec("tvm") is not None
    if runtime == "tvm" and not has_tvm:
        raise click.UsageError(
            "--runtime tvm needs apache-tvm; install this package's tvm extra: pip install '.[tvm]'"
        )
    runtime = runtime or ("tvm" if has_tvm else "python")
    if runtime == "tvm" and (problem := problem_with_serving()):
        raise click.UsageError(f"{problem}, or run TVM's own server behind `rpcstack gateway`")
    return runtime


def _libraries(names: str) -> tuple[str, ...]:
    return tuple(str(Path(name).absolute()) for name in names.split(":") if name)


def _vet(settings: ServerSettings, runtime: RuntimeSettings) -> bool:
    """Refuse options that contradict each other, and return whether jobs run in workers."""
    if ":" in settings.on_timeout:
        sys.path.append(str(Path.cwd()))  # A policy of one's own usually lies there.
    try:
        isolated = find_policy(settings.on_timeout).isolated
    except CannotStart as error:
        raise click.UsageError(str(error)) from None
    if settings.tracker and not settings.key:
        raise click.UsageError(
            "--tracker needs --key, the name under which clients ask for this kind of device"
        )
    if not settings.key.isprintable() or len(settings.key.encode()) > limits.KEY_BYTES:
        raise click.UsageError(f"--key must be printable, and at most {limits.KEY_BYTES} bytes")
    if settings.through_proxy and settings.allow:
        raise click.UsageError(
            "--allow cannot be used with --through-proxy, which hides the clients' addresses"
        )
    if not runtime.fork and not isolated:
        raise click.UsageError(
            f"--no-fork needs a policy that runs jobs in worker processes, such as kill-worker; "
            f"{settings.on_timeout} runs them on a thread"
        )
    return isolated
