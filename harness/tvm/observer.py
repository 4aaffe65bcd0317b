"""Reading the stack's own log, whose lines tell of servers that begin and end."""

import msgspec

from harness.history.events import Logged, Retried, Usage
from harness.targets.observer import Observer
from harness.tvm.description import TUNER
from rpcstack import events
from rpcstack.host.linux import LinuxHost


class _LogStamp(msgspec.Struct):
    """What each JSON line of the stack's log says of its own process."""

    process: int
    collections: int


class FarmObserver(Observer):
    """Also understands the stack's events."""

    def hear(self, machine: str, line: bytes) -> None:
        try:
            event: events.AnyEvent = msgspec.json.decode(line, type=events.AnyEvent)
            stamp = msgspec.json.decode(line, type=_LogStamp)
        except ValueError:
            return super().hear(machine, line)
        if isinstance(event, events.Output | events.DeviceOutput | events.Stopped):
            return super().hear(machine, str(event).encode(errors="replace"))
        self.log_event(machine, event)
        self.sampled(machine, stamp.process, Usage(collections=stamp.collections))

    def log_event(self, source: str, event: events.AnyEvent) -> None:
        self._recorder.add(Logged(self._recorder.now(), source, event))
        match event:
            case events.Retrying():
                self._recorder.add(Retried(self._recorder.now()))
            case events.DeviceOut(reason):
                self._last_words[source] = reason
            case events.ServerStarted(pid):
                self.is_serving(source)
                self._begin(source, "server", pid)
            case events.ServerReady(pid):
                self._change(source, "server", pid, "running")
            case events.ServerEnded(pid, status, killed, reason) if (source, pid) in self.living:
                self._end(self.living[source, pid], status, killed, reason)


class ObservedHost(LinuxHost):
    """This machine, with its clients' log going into the history."""

    def __init__(self, observer: FarmObserver) -> None:
        super().__init__()
        self._observer = observer

    def log(self, event: events.AnyEvent, device: str | None = None) -> None:
        self._observer.log_event(TUNER, event)
