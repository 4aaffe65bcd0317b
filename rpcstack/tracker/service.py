"""The tracker on the network: one task for each peer, round one scheduler."""

import hmac
import math
from collections import Counter, OrderedDict
from contextlib import closing, nullcontext, suppress

import trio
from msgspec import Struct, to_builtins

from rpcstack.events import DeviceChanged, PeerRefused, TrackerMoved
from rpcstack.host import Connection, Host
from rpcstack.host.network import listen_in_range, receive_exactly
from rpcstack.protocol import limits, tracker
from rpcstack.protocol.address import Address
from rpcstack.protocol.framing import I32, FrameReader, ProtocolError
from rpcstack.protocol.record import Change
from rpcstack.protocol.tracker import DeviceState, Grant, Queue
from rpcstack.tasks import background, together
from rpcstack.tracker.activity import Activity, EntrySink
from rpcstack.tracker.peer import Peer
from rpcstack.tracker.scheduler import Match, Scheduler

# When to probe, and when to give up. A healthy machine answers the probes, however busy its server.
_CLIENT_KEEPALIVE_S = 30, 60
_HEARTBEAT_KEEPALIVE_S = 4, 9
# TVM's Java server would not notice for 300 s that it had been dropped.
_SERVER_KEEPALIVE_S = 4, 600
_PARTING_S = 1.0
_SUCCESS = tracker.encode(tracker.SUCCESS)


class TrackerSettings(Struct, frozen=True):
    """What a tracker's flags set."""

    host: str = "127.0.0.1"
    port: int = 9190
    port_end: int = 9199
    allow: tuple[str, ...] = ()
    stop_key: str | None = None


class Tracker:
    """Serves TVM's tracker protocol round a Scheduler."""

    def __init__(
        self, host: Host, settings: TrackerSettings, sink: EntrySink | None = None
    ) -> None:
        self._host = host
        self._settings = settings
        self._scheduler: Scheduler[Peer] = Scheduler()
        self._activity = Activity(sink, self._scheduler) if sink else None
        self._servers: dict[Peer, None] = {}  # In order of admitted.
        self._named: dict[str, Peer] = {}  # Gateways' devices.
        self._silent: dict[str, Peer] = {}  # By key and address.
        self._keys: OrderedDict[str, None] = OrderedDict()  # The latest that had a device.
        self._running = trio.CancelScope()

    async def run(self) -> None:
        """Serve until cancelled, or told to stop."""
        ports = range(self._settings.port, self._settings.port_end)
        (listener,) = await listen_in_range(self._host, "tracker", [self._settings.host], ports)
        if ports.start not in (0, port := listener.address.port):
            self._host.log(TrackerMoved(ports.start, port))
        with closing(listener), self._running:
            async with together() as nursery:
                if self._activity:
                    nursery.start_soon(self._activity.show_life)
                places = trio.Semaphore(limits.TRACKER_CONNECTIONS)
                while True:
                    nursery.start_soon(self._serve, await listener.accept(), places)

    async def _serve(self, connection: Connection, places: trio.Semaphore) -> None:
        with closing(connection), suppress(OSError, trio.TooSlowError):
            try:
                if not connection.peer.is_allowed(self._settings.allow):
                    raise ProtocolError("its address is outside --allow")
                if not places.value:
                    raise ProtocolError(f"more than {limits.TRACKER_CONNECTIONS} connections")
            except ProtocolError as error:
                self._host.log(PeerRefused(str(connection.peer), str(error)))
                with trio.fail_after(_PARTING_S):
                    await receive_exactly(connection, 4)  # Unread, it would reset the connection.
                    await connection.send(tracker.MAGIC + tracker.encode_refusal(str(error)))
                return
            places.acquire_nowait()
            try:
                with trio.fail_after(limits.HANDSHAKE_S):
                    magic = await receive_exactly(connection, 4)
                if magic == tracker.MAGIC:
                    await self._converse(Peer(connection))
            finally:
                places.release()

    async def _converse(self, peer: Peer) -> None:
        peer.connection.keep_alive(*_CLIENT_KEEPALIVE_S)
        peer.reply(tracker.MAGIC)
        with peer.scope:
            async with background(peer.write):
                self._scheduler.join(peer)
                try:
                    await self._read(peer)
                except ProtocolError as error:
                    self._host.log(PeerRefused(str(peer.connection.peer), str(error)))
                    peer.reply(tracker.encode_refusal(str(error)))
                finally:
                    self._forget(peer)
                with trio.move_on_after(_PARTING_S):
                    await peer.flushed()

    async def _read(self, peer: Peer) -> None:
        reader = FrameReader(I32, limits.TRACKER_REQUEST_BYTES)
        while data := await self._listen_to(peer):
            reader.feed(data)
            while body := reader.next():
                await self._handle(peer, tracker.decode_message(body))
                if peer.is_behind:
                    await peer.flushed()

    async def _listen_to(self, peer: Peer) -> bytes:
        """Wait for bytes. A peer that overstays its lease is not dropped, only passed over."""
        while (data := await self._receive(peer)) is None:
            # Its offer may have been granted meanwhile, which excuses a stock server.
            self._note_silence(peer, trio.current_time() >= self._expiry(peer))
        peer.lease.heard(trio.current_time())
        if data:
            self._note_silence(peer, False)
        return data

    async def _receive(self, peer: Peer) -> bytes | None:
        """None once it is time to look at its lease. A client has none."""
        look_at = self._next_look_at(peer)
        with trio.move_on_at(look_at) if look_at < math.inf else nullcontext():
            return await peer.connection.receive(1 << 16)
        return None

    def _expiry(self, peer: Peer) -> float:
        by_polls = peer.lease.expires_at(bool(self._scheduler.offers_of(peer)))
        return min(by_polls, peer.unreachable_at())

    def _next_look_at(self, peer: Peer) -> float:
        if not self._scheduler.is_suspended(peer):
            return self._expiry(peer)
        # No byte tells us that its machine answers probes again.
        return trio.current_time() + 1 if peer.is_probed else math.inf

    def _note_silence(self, peer: Peer, is_silent: bool) -> None:
        if is_silent == self._scheduler.is_suspended(peer):
            return
        change: Change = "fell silent" if is_silent else "spoke again"
        self._host.log(DeviceChanged(str(peer), change))
        if self._activity:
            self._activity.changed(peer, change)
        if is_silent:
            self._scheduler.suspend(peer)
            self._silent[str(peer)] = peer
        else:
            self._silent.pop(str(peer), None)
            self._grant(self._scheduler.resume(peer))

    async def _handle(self, peer: Peer, message: tracker.Message) -> None:
        peer.lease.note_message(isinstance(message, tracker.GetPendingKeys))
        match message:
            case tracker.Put():
                self._put(peer, message)
            case tracker.Request():
                self._request(peer, message)
            case tracker.GetPendingKeys():
                offers = self._scheduler.offers_of(peer)
                peer.reply(tracker.encode([offer.match_key for offer in offers]))
            case tracker.UpdateInfo(info):
                peer.update(info)
                if peer.is_server:
                    self._enlist(peer)
                peer.reply(_SUCCESS)
            case tracker.GetSummary():
                peer.reply(tracker.encode([tracker.SUCCESS, self._summary()]))
            case tracker.Ping():
                peer.reply(_SUCCESS)
            case tracker.Stop(given):
                await self._stop(peer, given)

    def _request(self, peer: Peer, request: tracker.Request) -> None:
        if self._scheduler.count_requests(peer) >= limits.REQUESTS_PER_CONNECTION:
            raise ProtocolError(f"more than {limits.REQUESTS_PER_CONNECTION} requests")
        if math.isnan(request.priority):
            raise ProtocolError("the priority is not a number")
        if request.user:
            peer.name_user(request.user)
        now = trio.current_time()
        if matches := self._scheduler.request(peer, request.key, request.priority, now):
            self._grant(matches)
        elif self._activity:
            self._activity.queued(peer, request.key)

    def _put(self, peer: Peer, put: tracker.Put) -> None:
        offer = Grant(put.host or peer.connection.peer.host, *put.offer)
        offers = self._scheduler.offers_of(peer)
        if len(offers) >= limits.OFFERS_PER_CONNECTION and offer not in offers:
            raise ProtocolError(f"more than {limits.OFFERS_PER_CONNECTION} offers")
        if not peer.has_offered:
            peer.has_offered = True
            is_ours = peer.info.heartbeat_s is not None
            peer.connection.keep_alive(*_HEARTBEAT_KEEPALIVE_S if is_ours else _SERVER_KEEPALIVE_S)
            # Older servers name no port in their info, or the first that they tried to listen on.
            addr, is_one_device = peer.info.addr, peer.info.device_key is not None
            if addr and addr[1] != offer.port and (is_one_device or not addr[1]):
                peer.update({"addr": list(offer.address)})
            self._name_device(peer, put.key, offer.address)
        peer.reply(_SUCCESS)
        peer.held = None
        self._remember(put.key)
        if matches := self._scheduler.put(peer, put.key, offer):
            self._grant(matches)
        elif self._activity:
            self._activity.offered(peer)

    def _name_device(self, peer: Peer, key: str, address: Address) -> None:
        if not peer.device:
            peer.name_device(key, address, self._is_name_taken(peer))
            if self._activity:
                self._activity.changed(peer, "joined")

    def _is_name_taken(self, peer: Peer) -> bool:
        """By a device of another gateway. The same address is the same device, come back."""
        if not (name := peer.info.name):
            return False
        owner = self._named.get(name)
        if owner and owner.info.addr != peer.info.addr:
            return True
        self._named[name] = peer
        return False

    def _enlist(self, peer: Peer) -> None:
        if peer not in self._servers:
            self._servers[peer] = None
            self._host.log(DeviceChanged(str(peer), "joined"))
            # A device that lost power has come back before its old connection was known dead.
            if former_self := self._silent.get(str(peer)):
                former_self.scope.cancel()
        host, port = peer.info.addr or (None, 0)
        if peer.info.heartbeat_s and peer.info.device_key is not None:  # Ours names its true port.
            self._name_device(peer, peer.info.device_key, Address(host or "", port))
        if self._activity:
            self._activity.reported(peer)

    def _forget(self, peer: Peer) -> None:
        requests = self._scheduler.requests_of(peer)
        self._scheduler.leave(peer)
        if self._activity:
            self._activity.abandoned(peer, requests)
            self._activity.changed(peer, "left")
        if self._silent.get(str(peer)) is peer:
            del self._silent[str(peer)]
        if self._named.get(peer.device) is peer:
            del self._named[peer.device]
        if peer in self._servers:
            del self._servers[peer]
            if peer.has_offered and peer.info.device_key is not None:
                self._remember(peer.info.device_key)
            self._host.log(DeviceChanged(str(peer), "left"))

    def _remember(self, key: str) -> None:
        """Scripts look their key up in the summary, even when its last device has left."""
        self._keys[key] = None
        self._keys.move_to_end(key)
        if len(self._keys) > limits.VACANT_KEYS:
            self._keys.popitem(last=False)

    def _grant(self, matches: list[Match[Peer]]) -> None:
        now = trio.current_time()
        for match in matches:
            match.client.reply(tracker.encode((tracker.SUCCESS, match.grant)))
            match.server.held = match.client.client, now
            if self._activity:
                self._activity.granted(match, now)

    async def _stop(self, peer: Peer, given: str) -> None:
        stop_key = self._settings.stop_key
        if stop_key and hmac.compare_digest(stop_key.encode(), given.encode()):
            peer.reply(_SUCCESS)
            with trio.move_on_after(_PARTING_S):
                await peer.flushed()
            self._running.cancel()
        else:
            peer.reply(tracker.encode(tracker.FAILURE))

    def typed_summary(self) -> tracker.Summary:
        return tracker.convert(to_builtins(self._summary()), tracker.Summary)

    def _summary(self) -> dict[str, object]:
        states = {peer: self._state(peer) for peer in self._servers}
        busy = Counter(peer.info.device_key for peer in states if states[peer] == "busy")
        known = {key: Queue() for key in (*self._keys, *busy) if key is not None}
        queues = known | self._scheduler.queues()
        return {
            "queue_info": {
                key: Queue(queue.free, queue.pending, total=queue.free + busy[key])
                for key, queue in queues.items()
            },
            "server_info": [
                peer.fields | _judgement(peer, state) for peer, state in states.items()
            ],
        }

    def _state(self, peer: Peer) -> DeviceState:
        if self._scheduler.is_suspended(peer) or peer.info.is_stuck or peer.info.recovery:
            return "unresponsive"  # Clients of release 0.1.0 know no other word for it.
        return "idle" if self._scheduler.offers_of(peer) else "busy"


def _judgement(peer: Peer, state: DeviceState) -> dict[str, object]:
    """What the tracker adds to a server's own info. A proxy's many sessions cannot be shown."""
    if not (peer.held and state == "busy" and peer.info.device_key is not None):
        return {"state": state}
    holder, since = peer.held
    return {"state": state, "holder": holder, "held_s": round(trio.current_time() - since, 1)}
