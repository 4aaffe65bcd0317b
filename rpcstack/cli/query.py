"""`rpcstack query`"""

import time
from collections.abc import Sequence
from contextlib import closing

import click
import msgspec
import trio

from rpcstack.cli.daemon import PORT
from rpcstack.cli.terminal import StockCommand, host_and_port
from rpcstack.client import TrackerClient, TrackerLost
from rpcstack.events import printable
from rpcstack.host.linux import LinuxHost
from rpcstack.protocol.address import Address
from rpcstack.protocol.tracker import ServerInfo, Summary


@click.command(
    cls=StockCommand, stock_flags="--host --port", context_settings={"show_default": True}
)
@click.option(
    "--host",
    default="127.0.0.1",
    envvar="TVM_TRACKER_HOST",
    show_envvar=True,
    metavar="ADDRESS",
    help="The tracker's address.",
)
@click.option(
    "--port",
    type=PORT,
    default=9190,
    envvar="TVM_TRACKER_PORT",
    show_envvar=True,
    metavar="PORT",
    help="The tracker's port.",
)
@click.option(
    "--tracker", type=host_and_port, metavar="HOST:PORT", help="Use in place of --host and --port."
)
@click.option("--json", "as_json", is_flag=True, help="Print one line of JSON in place of tables.")
@click.option("--watch", is_flag=True, help="Refresh every second, until Ctrl-C.")
def query(host: str, port: int, tracker: Address | None, as_json: bool, watch: bool) -> None:
    """Show a tracker's devices and queues."""
    if not tracker and host.count(":") == 1:
        raise click.UsageError(f"--host takes no port; write --tracker {host}")
    address = tracker or Address(host, port)
    while True:
        try:
            summary = trio.run(_fetch, address)
            text = msgspec.json.encode(summary).decode() if as_json else render(address, summary)
        except TrackerLost as error:
            if not watch:
                advice = "see that one runs, and that its --host is this address"
                raise click.ClickException(f"{error}; {advice}") from None
            problem = msgspec.json.encode({"error": str(error)}).decode()
            text = problem if as_json else printable(error)
        if watch and not as_json:
            click.clear()
        click.echo(text)
        if not watch:
            return
        time.sleep(1)


async def _fetch(address: Address) -> Summary:
    with closing(await TrackerClient.connect(LinuxHost(), address)) as tracker:
        summary = await tracker.summary()
    listed = [server.device_key for server in summary.server_info if server.device_key is not None]
    keys = sorted({*summary.queue_info, *listed})
    servers = [msgspec.structs.replace(one, state=_state(one)) for one in summary.server_info]
    return Summary({key: summary.queue(key) for key in keys}, servers)


def _state(server: ServerInfo) -> str | None:
    """A device that is out knows better than its tracker why."""
    return server.recovery or ("stuck" if server.is_stuck else server.state)


def _holder(server: ServerInfo) -> str | None:
    if server.holder is None or server.held_s is None:
        return None
    held_s = min(max(0, server.held_s), time.time())
    since = time.localtime(time.time() - held_s)
    when = time.strftime("%H:%M:%S" if held_s < 86_400 else "%Y-%m-%d %H:%M", since)
    return f"{server.holder} since {when} ({held_s:.0f} s)"


def render(address: Address, summary: Summary) -> str:
    servers = sorted(summary.server_info, key=lambda one: (one.key, one.name or "", str(one.addr)))
    columns: dict[str, list[object]] = {
        "name": [one.name for one in servers],
        "server-address": [
            one.addr and Address(one.addr[0] or "?", one.addr[1]) for one in servers
        ],
        "key": [one.key for one in servers],
        "state": [one.state for one in servers],
        "restarts": [one.restarts for one in servers],
        "reboots": [one.reboots for one in servers],
        "last failure": [one.last_failure for one in servers],
        "held by": [_holder(one) for one in servers],
    }
    if not any(columns["name"]):  # Only a gateway gives these.
        del columns["name"], columns["reboots"]
    if not any(columns["held by"]):
        del columns["held by"]
    queues = [(key, at.total, at.free, at.pending) for key, at in summary.queue_info.items()]
    return "\n".join(
        [
            f"Tracker address {address}\n\nServer List",
            *_table(list(columns), list(zip(*columns.values(), strict=True))),
            "\nQueue Status",
            *_table(("key", "total", "free", "pending"), queues),
        ]
    )


def _table(heading: Sequence[str], rows: Sequence[Sequence[object]]) -> list[str]:
    cells = [["-" if cell is None else printable(cell) for cell in row] for row in (heading, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    title, *lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
    rule = "-" * len(title)
    return [rule, title, rule, *lines, rule]
