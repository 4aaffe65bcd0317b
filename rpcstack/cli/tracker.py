"""`rpcstack tracker`"""

import errno
import os
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import click

from rpcstack.cli import daemon
from rpcstack.cli.logs import daemon_log
from rpcstack.cli.terminal import StockCommand
from rpcstack.events import Listening, RecordTrouble
from rpcstack.host import CannotStart, Host
from rpcstack.host.linux import LinuxHost
from rpcstack.host.linux.record_file import RecordFile
from rpcstack.host.network import reason
from rpcstack.protocol.address import Address
from rpcstack.protocol.record import Entry
from rpcstack.tasks import background
from rpcstack.tracker.activity import EntrySink
from rpcstack.tracker.service import Tracker, TrackerSettings

_DEFAULT = TrackerSettings()


@click.command(
    cls=StockCommand,
    stock_flags="--host --port --port-end --silent",
    context_settings={"show_default": True},
)
@click.option(
    "--host",
    default=_DEFAULT.host,
    metavar="ADDRESS",
    help="The address to listen on. Devices on other machines cannot reach the default.",
)
@daemon.daemon_options(_DEFAULT.port)
@click.option(
    "--record",
    type=click.Path(dir_okay=False, readable=False, path_type=Path),
    help="Append what happens on the farm to this file. `rpcharness report FILE` reads it.",
)
@click.option(
    "--metrics-port",
    type=daemon.PORT,
    metavar="PORT",
    help="Serve Prometheus metrics on this port.",
)
def tracker(
    host: str,
    port: int,
    port_end: int | None,
    allow: tuple[str, ...],
    silent: bool,
    log_json: bool,
    record: Path | None,
    metrics_port: int | None,
) -> None:
    """Match devices with the clients that ask for them.

    A client can stop the tracker only if the variable RPCSTACK_STOP_KEY is set, and it knows the
    value.
    """
    port_end = daemon.end_of_ports(port, port_end)
    settings = TrackerSettings(host, port, port_end, allow, os.environ.get("RPCSTACK_STOP_KEY"))
    daemon.allow_many_connections()
    with daemon_log(silent, log_json):
        daemon.run_until_stopped(partial(_serve, LinuxHost(), settings, record, metrics_port))


async def _serve(
    host: Host, settings: TrackerSettings, record: Path | None, metrics_port: int | None
) -> None:
    with ExitStack() as stack:
        file = RecordFile(record, lambda why: host.log(RecordTrouble(why))) if record else None
        if file:
            stack.callback(file.close)
        if metrics_port:
            await _serve_with_metrics(host, settings, file, metrics_port)
        else:
            await Tracker(host, settings, EntrySink(file.add, time.time_ns) if file else None).run()


async def _serve_with_metrics(
    host: Host, settings: TrackerSettings, file: RecordFile | None, port: int
) -> None:
    # Only now: a tracker that has no use for them is the smaller.
    from rpcstack.tracker.metrics import Metrics
    from rpcstack.tracker.scraping import serve_metrics

    def add(entry: Entry) -> None:
        metrics.count(entry)
        if file:
            file.add(entry)

    service = Tracker(host, settings, EntrySink(add, time.time_ns))
    metrics = Metrics(service.typed_summary, lambda: file.dropped if file else 0)
    try:
        listener = await host.listen(Address(settings.host, port))
    except OSError as error:
        problem = f"cannot serve metrics on {Address(settings.host, port)}: {reason(error)}"
        raise CannotStart(problem, may_pass=error.errno == errno.EADDRNOTAVAIL) from None
    host.log(Listening("metrics", str(listener.address), "the tracker's --allow applies"))
    async with background(partial(serve_metrics, host, listener, settings.allow, metrics)):
        await service.run()
