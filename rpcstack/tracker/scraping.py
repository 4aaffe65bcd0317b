"""Answering Prometheus over HTTP, one request for each connection."""

from collections.abc import Sequence
from contextlib import closing, suppress
from http import HTTPStatus

import h11
import trio
from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder

from rpcstack.events import PeerRefused
from rpcstack.host import Connection, Host, Listener
from rpcstack.protocol import limits
from rpcstack.tasks import together
from rpcstack.tracker.metrics import Metrics

_TEXT = "text/plain; charset=utf-8"


async def serve_metrics(
    host: Host, listener: Listener, allow: Sequence[str], metrics: Metrics
) -> None:
    registry = CollectorRegistry()
    registry.register(metrics)

    async def answer(connection: Connection) -> None:
        with (
            closing(connection),
            suppress(OSError, h11.ProtocolError),
            trio.move_on_after(limits.HANDSHAKE_S),
        ):
            http = h11.Connection(h11.SERVER)
            while (request := http.next_event()) is h11.NEED_DATA:
                http.receive_data(await connection.receive())
            if not isinstance(request, h11.Request):
                return
            if connection.peer.is_allowed(allow):
                status, kind, body = _respond(request, registry)
            else:
                host.log(PeerRefused(str(connection.peer), "its address is outside --allow"))
                status, kind, body = HTTPStatus.FORBIDDEN, _TEXT, b"outside --allow\n"
            headers = {
                "Content-Type": kind,
                "Content-Length": str(len(body)),
                "Connection": "close",
            }
            response = h11.Response(
                status_code=status, headers=[*headers.items()], reason=status.phrase
            )
            body = b"" if request.method == b"HEAD" else body
            await connection.send(http.send(response) + body)

    with closing(listener):
        async with together() as nursery:
            while True:
                nursery.start_soon(answer, await listener.accept())


def _respond(request: h11.Request, registry: CollectorRegistry) -> tuple[HTTPStatus, str, bytes]:
    if request.target.partition(b"?")[0] not in (b"/metrics", b"/"):
        return HTTPStatus.NOT_FOUND, _TEXT, b"the metrics are at /metrics\n"
    if request.method not in (b"GET", b"HEAD"):
        return HTTPStatus.NOT_IMPLEMENTED, _TEXT, b"use GET\n"
    encode, kind = choose_encoder("")  # The plain text format, which every version reads.
    return HTTPStatus.OK, kind, encode(registry)
