"""The real machine on which the harness's clients run."""

from harness.history.events import TUNER
from harness.targets.observer import Observer
from rpcstack.events import AnyEvent
from rpcstack.host.linux import LinuxHost


class ObservedHost(LinuxHost):
    """This machine, with its clients' log going into the history."""

    def __init__(self, observer: Observer) -> None:
        super().__init__()
        self._observer = observer

    def log(self, event: AnyEvent, device: str | None = None) -> None:
        self._observer.log(TUNER, event)
